"""The one search: propose candidates from the rows that are kept, score them, keep the best, and go on.

| Setting   | Proposes                  | Keeps                  |
| plain     | the row itself            | it                     |
| best_of   | whole texts               | the best               |
| sentences | next sentences            | the best, and goes on  |
| beams     | the likeliest next tokens | the best few, likewise |

A search runs no model. It yields the rows and readings that it is waiting for, and a batch serves them.
"""

from collections.abc import Generator, Iterator, Sequence
from typing import TypeVar

from decoding.engine.batch import Batch, Task
from decoding.engine.draft import Draft, Opening
from decoding.engine.events import Event, Teller
from decoding.engine.job import Job
from decoding.engine.row import Row

Result = TypeVar("Result")
# It goes on once none of the tasks that it yields is waiting.
Waits = Generator[Sequence[Task], None, Result]


class Search:
    """Plain sampling, which the other settings change. It finds the sample `index` of an opening."""

    def __init__(self, batch: Batch, job: Job, opening: Opening, index: int, number: int, width: int) -> None:
        """`number` is what its events call the sample, and `width` the rows that it may write at once."""
        self.width = width
        self.batch, self.job, self.opening, self.index = batch, job, opening, index
        self.kept: list[Row] = []  # The best first.
        self.drafts: list[Draft] = []  # Its result, likewise.
        self.scores: dict[str, float] | None = None
        self.rejected: dict[int, Sequence[str]] = {}
        self.cached_tokens = 0  # Of the opening, those that did not have to be read.
        self.is_finished = False
        self._tasks: Sequence[Task] = ()
        self._run, self._teller = self._loop(), Teller(number)

    def begin(self) -> Row:
        return Row(self.job, self.opening, self.index)

    def propose(self, rows: list[Row]) -> Waits[list[Row]]:
        yield rows
        return rows

    def keep(self, candidates: list[Row]) -> Waits[list[Row]]:
        """Score the candidates, and give the rows that are kept, best first."""
        yield ()
        return candidates

    def firm_tokens(self) -> int:
        """How many tokens of the best row are certain, while the search goes on."""
        return self.kept[0].rules.firm_tokens()

    def _loop(self) -> Waits[None]:
        self.kept = [root := self.begin()]
        opening = root.readings[0]
        yield root.readings
        self.cached_tokens = opening.cached
        while unfinished := [row for row in self.kept if not row.draft.finish_reason]:
            candidates = yield from self.propose(unfinished)
            self.kept = yield from self.keep(candidates)
        self.batch.remember(self.kept[0])
        self.drafts, self.kept = [row.draft for row in self.kept], []  # Their memories are let go.
        self.is_finished = True

    def tasks(self) -> list[Task]:
        """What it is waiting for, once it has gone on as far as it can. Raises the error of a failed row."""
        if errors := [self.batch.errors.pop(task) for task in self._tasks if task in self.batch.errors]:
            raise errors[0]
        while not (waiting := [task for task in self._tasks if task.is_waiting]) and not self.is_finished:
            self._tasks = next(self._run, ())
        return waiting

    def close(self) -> None:
        """Let go of its rows, and so of their pages. Rows and their search refer to each other."""
        self._run.close()
        self.kept, self._tasks = [], ()

    @property
    def progress(self) -> int:
        """Tokens, of the length."""
        if self.is_finished:
            return self.job.settings.length
        rows = [task for task in self._tasks if isinstance(task, Row)] or self.kept
        return len(rows[0].draft) if rows else 0

    def events(self) -> Iterator[Event]:
        """What has become certain since the last call. Once it is finished, call this one last time."""
        draft = self.drafts[0] if self.is_finished else self.kept[0].draft
        firm = len(draft.text_tokens) if self.is_finished else min(self.firm_tokens(), len(draft.text_tokens))
        yield from self._teller.tell(draft, firm, self.rejected)
        if self.is_finished:
            yield self._teller.end(draft, self.scores)
