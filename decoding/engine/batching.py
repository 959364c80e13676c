"""From prompts to samples: drafts in even batches, ranked where there are several for one sample."""

import itertools
import math
from collections.abc import Iterator, Sequence

from tqdm import tqdm

from decoding.engine import beams, host_loop
from decoding.samples import Draft, Sample
from decoding.settings import Settings
from decoding.steering import ranking
from decoding.steering.binding import Binding
from gpt_keras import Transformer

# Seconds between looks at the new tokens.
_STOP_PAUSE, _PAUSE = 0.5, 3.0


def new_drafts(model: Transformer, prompts: Sequence[str], settings: Settings, each: int) -> Iterator[Draft]:
    tokenizer = model.tokenizer
    for prompt in prompts:
        ids = [tokenizer.start_id, *tokenizer.encode(prompt)]
        yield from (Draft(tokenizer, settings, prompt, ids, number) for number in range(each))


def samples(
    model: Transformer, prompts: Sequence[str], binding: Binding, settings: Settings, progress: bool
) -> Iterator[Sample]:
    seed, each = int(settings.seed or 0), 1 if settings.beams > 1 else settings.num_samples * settings.best_of
    drafts, total = new_drafts(model, prompts, settings, each), len(prompts) * each
    with tqdm(total=total * settings.length, unit="token", leave=False, delay=2, disable=not progress) as bar:
        if settings.beams > 1:
            for root in drafts:
                found = beams.search(model, binding.backend, settings, root, bar.update)
                yield from (draft.sample(seed, n) for n, draft in enumerate(found[: settings.num_samples]))
            return
        finished = _finish(model, drafts, total, binding, settings, bar)
        while group := list(itertools.islice(finished, settings.best_of)):
            best, scores = ranking.choose(group, binding.attributes) if len(group) > 1 else (group[0], None)
            yield best.sample(seed, best.number // settings.best_of, scores)


def _finish(
    model: Transformer, drafts: Iterator[Draft], total: int, binding: Binding, settings: Settings, bar: tqdm
) -> Iterator[Draft]:
    rows = total and math.ceil(total / math.ceil(total / settings.batch_size))  # Even batches pad least.
    pause = _STOP_PAUSE if settings.stops else _PAUSE
    while batch := list(itertools.islice(drafts, rows)):
        expected = bar.n + len(batch) * settings.length
        for steps in host_loop.write(model, binding, settings, batch, rows, pause):
            bar.update(steps * len(batch))
        bar.update(expected - bar.n)
        yield from batch
