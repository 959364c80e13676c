"""The library's loop: it starts a call's searches as there is room, and steps them in one batch."""

import itertools
import warnings
from collections import deque
from collections.abc import Iterator, Sequence

from tqdm import tqdm

from decoding.engine import capacity
from decoding.engine.batch import Batch, Task
from decoding.engine.draft import Opening
from decoding.engine.events import Event
from decoding.engine.job import Job
from decoding.engine.row import Row
from decoding.samples import Sample
from decoding.search.choose import search_for
from decoding.search.search import Search
from gpt_keras.backends.pages import PagePool
from gpt_keras.quantized_model import passes_of

_READ_AT_ONCE = 256  # Tokens. Attention's scores take the square of this.


class LongPromptWarning(UserWarning):
    """A prompt's beginning does not fit in the context."""


class Run:
    """The samples that one call asks for. Making it checks that they fit in memory, and writes nothing."""

    def __init__(self, job: Job, openings: Sequence[Opening]) -> None:
        self._job, self._openings, settings = job, openings, job.settings
        longest = max((len(opening.ids) for opening in openings), default=1)
        self._rows = capacity.affordable_rows(
            job, longest, settings.batch_size, max(settings.beams, job.search)
        )
        if cut := [opening.left_out for opening in openings if opening.left_out]:
            what = "the prompt is" if len(openings) == 1 else f"{len(cut):,} of the prompts are"
            oldest = f"the oldest {max(cut):,} characters{' at most' * (len(cut) > 1)}"
            message = f"{what} too long for the model's context, so {oldest} are not read"
            warnings.warn(message, LongPromptWarning, stacklevel=4)

    def events(self) -> Iterator[Event]:
        """The first sample of the first prompt, as it is written."""
        for (search,) in self._turns(self._openings[:1], 1):
            yield from search.events()

    def samples(self, progress: bool = False) -> Iterator[Sample]:
        settings = self._job.settings
        count = 1 if settings.beams > 1 else settings.num_samples
        total = None if settings.runs_until_it_ends else len(self._openings) * count * settings.length
        written = 0  # By the searches that have been given.
        with tqdm(total=total, unit="token", leave=False, delay=2, disable=not progress) as bar:
            for searches in self._turns(self._openings, count):
                bar.update(written + sum(search.progress for search in searches) - bar.n)
                for search in itertools.takewhile(lambda search: search.is_finished, searches):
                    written += search.progress
                    drafts = search.drafts[: settings.num_samples]
                    yield from (
                        draft.sample(search.index + n, search.scores) for n, draft in enumerate(drafts)
                    )

    def _turns(self, openings: Sequence[Opening], count: int) -> Iterator[list[Search]]:
        """After each turn, the searches in their order. Finished ones at its head come only once."""
        job, config = self._job, self._job.model.config
        batch = Batch(
            PagePool(config), passes_of(job.model, job.settings.quantize), config.context * job.readings
        )
        kind, width = search_for(job), min(job.rows_a_sample, self._rows)
        unstarted = (kind(batch, job, opening, n, 0, width) for opening in openings for n in range(count))
        searches: deque[Search] = deque()
        while True:
            running = sum(not search.is_finished for search in searches)
            searches += itertools.islice(unstarted, max(1, self._rows // width) - running)
            if not searches:
                return
            tasks = [task for search in searches for task in search.tasks()]
            yield list(searches)
            while searches and searches[0].is_finished:
                searches.popleft()
            _take_turn(batch, tasks, job.settings.batch_size)


def _take_turn(batch: Batch, tasks: Sequence[Task], most_rows: int) -> None:
    """Reading comes first, so that as many rows as possible share each pass over the weights."""
    if not batch.read(tasks, _READ_AT_ONCE):
        rows = [task for task in tasks if isinstance(task, Row)]
        if rows and all(isinstance(task, Row) for task in tasks):
            batch.write(rows[:most_rows])
