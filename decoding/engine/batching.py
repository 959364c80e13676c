"""From prompts to samples: rows in even batches, ranked where there are several for one sample."""

import itertools
from collections.abc import Iterator, Sequence

from tqdm import tqdm

from decoding.engine import beams, capacity, host_loop, ranking, reading
from decoding.engine.draft import Draft, Opening
from decoding.engine.job import Job
from decoding.engine.row import Event, Row
from decoding.samples import Sample
from gpt_keras import Transformer

# Seconds between looks at the new tokens: for a reader, where a stop string may end a row, and otherwise.
_STREAM_PAUSE, _STOP_PAUSE, _PAUSE = 0.15, 0.5, 3.0


class Order:
    """The samples that one call asks for. Making it checks that they fit in memory, and writes nothing."""

    def __init__(self, model: Transformer, job: Job, openings: Sequence[Opening]) -> None:
        self._model, self._job, self._settings = model, job, job.settings
        self._openings = openings
        longest = max((len(opening.ids) for opening in self._openings), default=1) + job.settings.length
        slots = reading.slots_for(model, job.plan, longest + bool(job.ranked))
        self._most_rows = capacity.affordable_rows(
            model, job.plan, slots, wanted=job.settings.batch_size, needed=job.settings.beams
        )

    def events(self) -> Iterator[Event]:
        """The first sample of the first prompt, as it is written."""
        row = Row(self._job, self._draft(self._openings[0], 0))
        yield from host_loop.write(self._model, [row], 1, _STREAM_PAUSE, quick_start=True)

    def samples(self, progress: bool = False) -> Iterator[Sample]:
        settings = self._settings
        drafts_a_prompt = 1 if settings.beams > 1 else settings.num_samples * settings.best_of
        drafts = (self._draft(opening, n) for opening in self._openings for n in range(drafts_a_prompt))
        total = len(self._openings) * drafts_a_prompt
        with tqdm(
            total=total * settings.length, unit="token", leave=False, delay=2, disable=not progress
        ) as bar:
            if settings.beams > 1:
                yield from self._searched(drafts, bar)
            elif total:
                yield from self._ranked(self._sampled(drafts, total, bar))

    def _draft(self, opening: Opening, number: int) -> Draft:
        return Draft(self._model.tokenizer, self._settings, opening, number)

    def _searched(self, roots: Iterator[Draft], bar: tqdm) -> Iterator[Sample]:
        for root in roots:
            found = beams.search(self._model, self._job.plan, root, bar.update)
            for index, draft in enumerate(found[: self._settings.num_samples]):
                yield draft.sample(index)

    def _sampled(self, drafts: Iterator[Draft], total: int, bar: tqdm) -> Iterator[Draft]:
        size = capacity.batch_rows(total, self._most_rows)
        pause = _STOP_PAUSE if self._settings.stops else _PAUSE
        while batch := list(itertools.islice(drafts, size)):
            for event in host_loop.write(
                self._model, [Row(self._job, draft) for draft in batch], size, pause
            ):
                unwritten = self._settings.length - len(batch[event.row].text_tokens)
                bar.update(unwritten if event.finish_reason else 1)
            yield from batch

    def _ranked(self, drafts: Iterator[Draft]) -> Iterator[Sample]:
        best_of = self._settings.best_of
        while candidates := list(itertools.islice(drafts, best_of)):
            if best_of == 1:
                yield candidates[0].sample(candidates[0].number)
            else:
                best, scores = ranking.choose(candidates, self._job.ranked)
                yield best.sample(best.number // best_of, scores)
