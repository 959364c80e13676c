"""A request as the engine's searches, one for each choice, and what its client hears of them."""

from collections.abc import Generator, Sequence
from contextlib import closing

from decoding.engine import capacity
from decoding.engine.batch import Batch, Task
from decoding.engine.events import Event
from decoding.engine.job import Job
from decoding.engine.openings import open_all
from decoding.engine.reading import Reading
from decoding.engine.row import Row
from decoding.search.choose import search_for
from decoding.search.search import Search
from decoding.server import limits
from decoding.server.channel import Channel, Echo, Usage
from decoding.server.fields import Asked

TURN_MEMORIES = 32  # That a turn writes to. A row has one, and more if it is steered.

# Each step posts what has become certain, and gives the tasks that wait.
_Waits = Generator[Sequence[Task], None, None]


class Work:
    """Making it checks the request against the model, and writes nothing. The rest is for the scheduler.

    Its choices are numbered by prompt, and then as the library numbers a prompt's samples.
    """

    def __init__(self, job: Job, asked: Asked) -> None:
        self.job, self._asked = job, asked
        self._scored_ids = [self._ids_to_score(prompt) for prompt in asked.prompts]
        self._check_listed()
        self.openings = open_all(job, asked.prompts, asked.messages)
        # Compiling the guarantees would hold up a turn. Later rows share these for as long as they are kept.
        self._rules = Row(job, self.openings[0]).rules

        longest, rows = max(len(opening.ids) for opening in self.openings), TURN_MEMORIES // job.readings
        self._width = capacity.affordable_rows(job, longest, min(job.rows_a_sample, rows), job.search)
        self._most_under_way = max(1, rows // self._width)
        self.choice_bytes = self._width * capacity.row_bytes(job, longest)

        self.has_read = False  # Whether it has had a turn to read.
        self._choices, self._started = len(self.openings) * job.settings.num_samples, 0
        self._under_way: dict[_Waits, Sequence[Task]] = {}
        self._scorings: dict[int, Reading] = {}  # By prompt, until all of its choices have echoed it.
        self._cached = self._written = 0

    @property
    def can_start_a_choice(self) -> bool:
        return self._started < self._choices and len(self._under_way) < self._most_under_way

    @property
    def taken_bytes(self) -> int:
        return len(self._under_way) * self.choice_bytes

    @property
    def tasks(self) -> list[Task]:
        return list(dict.fromkeys(task for tasks in self._under_way.values() for task in tasks))

    @property
    def ready_rows(self) -> list[Row]:
        return [task for task in self.tasks if isinstance(task, Row) and task.is_read]

    @property
    def unread_tokens(self) -> int:
        """With those that are still to be scored."""
        readings = [
            own for task in self.tasks for own in (task.readings if isinstance(task, Row) else [task])
        ]
        return sum(reading.unread + reading.scored - len(reading.tokens) for reading in readings)

    def start_a_choice(self, batch: Batch, channel: Channel) -> None:
        choice, self._started = self._choice(batch, channel, self._started), self._started + 1
        self._step(choice)

    def advance(self, channel: Channel) -> None:
        """After a turn: tell the client what has come of it."""
        for choice in list(self._under_way):
            self._step(choice)
        if self._started == self._choices and not self._under_way:
            read = sum(map(self._prompt_tokens, range(len(self.openings))))
            channel.close(Usage(read, self._cached, self._written))

    def close(self) -> None:
        """Give back the pages of whatever is unfinished."""
        for choice in self._under_way:
            choice.close()
        self._under_way, self._scorings = {}, {}

    def _step(self, choice: _Waits) -> None:
        self._under_way[choice] = next(choice, ())
        if not self._under_way[choice]:
            del self._under_way[choice]

    def _choice(self, batch: Batch, channel: Channel, number: int) -> _Waits:
        prompt, index = divmod(number, self.job.settings.num_samples)
        if self._asked.echo:
            yield from self._echo(channel, number)
        if not self._asked.writes:
            channel.post(Event(number, None, "", finish_reason="length"))
            return
        search = search_for(self.job)(batch, self.job, self.openings[prompt], index, number, self._width)
        with closing(search):
            while tasks := search.tasks():
                channel.post(*search.events())
                yield tasks
        channel.post(*self._last_events(search, number))
        self._written += len(search.drafts[0].text_tokens)
        if not index:
            self._cached += max(0, search.cached_tokens - self._start_tokens(prompt))

    def _echo(self, channel: Channel, number: int) -> _Waits:
        prompt, index = divmod(number, self.job.settings.num_samples)
        text, ids = self.openings[prompt].prompt, self._scored_ids[prompt]
        if not ids:
            channel.post(Echo(number, text))
            return
        if not index:
            self._scorings[prompt] = Reading(ids, scored=len(ids) - 1, alternatives=self.job.alternatives)
            self._scorings[prompt].vocab_size = self.job.model.tokenizer.vocab_size
        scoring = self._scorings[prompt]
        if index == self.job.settings.num_samples - 1:
            del self._scorings[prompt]
        while scoring.is_waiting:
            yield [scoring]
        channel.post(Echo(number, text, ids[0], scoring.tokens))

    def _last_events(self, search: Search, number: int) -> list[Event]:
        events, draft = list(search.events()), search.drafts[0]
        # lm-evaluation-harness counts on one token after a scored prompt, even if that ends the text.
        if self._asked.echo and draft.finish_reason == "end":
            end = draft.tokens[-1]
            events.insert(-1, Event(number, end.id, "", end.log_prob, end.push, "", end.alternatives))
        return events

    def _prompt_tokens(self, prompt: int) -> int:
        """Those that were read, to be scored or to be continued."""
        continued = len(self.openings[prompt].ids) - self._start_tokens(prompt)
        return max(continued, len(self._scored_ids[prompt]))

    def _start_tokens(self, prompt: int) -> int:
        """1 if the model reads a start token before this prompt, which is no part of it."""
        return int(self._asked.messages is None and isinstance(self._asked.prompts[prompt], str))

    def _ids_to_score(self, prompt: str | list[int]) -> list[int]:
        """Its own tokens, if they are to be listed: no start token, and no note."""
        if not self._asked.echo or self._asked.logprobs is None:
            return []
        model, limit = self.job.model, "with echo and logprobs the limit is"
        if isinstance(prompt, str):
            if len(prompt) > (most := limits.CHARACTERS_A_TOKEN * model.config.context):
                raise ValueError(f"a prompt has {len(prompt):,} characters; {limit} {most:,}")
            prompt = model.tokenizer.encode(prompt)
        if len(prompt) > model.config.context:
            raise ValueError(f"a prompt has {len(prompt):,} tokens; {limit} {model.config.context:,}")
        return prompt

    def _check_listed(self) -> None:
        if self._asked.logprobs is None:
            return
        settings = self.job.settings
        length = limits.MAX_TOKENS if settings.runs_until_it_ends else settings.length
        if settings.chat or settings.runs_until_it_ends:
            length = min(length, self.job.window)
        tokens = settings.num_samples * sum(len(ids) + length for ids in self._scored_ids)
        if (listed := tokens * (1 + self._asked.logprobs)) > limits.LISTED_TOKENS:
            raise ValueError(f"logprobs would list {listed:,} tokens; the limit is {limits.LISTED_TOKENS:,}")
