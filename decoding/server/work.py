"""A request as rows for the engine, and what becomes of their tokens."""

import dataclasses
from collections.abc import Sequence

from decoding.engine import capacity, ranking
from decoding.engine.draft import Draft, Opening, Token
from decoding.engine.openings import open_all
from decoding.engine.row import Event, Row
from decoding.engine.sharing.member import MAX_SLOTS, Member, slots_of
from decoding.engine.sharing.pool import Pool
from decoding.server import limits
from decoding.server.fields import Asked
from decoding.server.ticket import Echo, Ticket, Usage
from decoding.steering.goal import Goal, bind
from gpt_keras import Transformer


class Work:
    """Making it checks the request against the model, and writes nothing.

    Its rows are numbered as the library numbers them: by prompt, then by choice, then by candidate.
    """

    def __init__(self, model: Transformer, asked: Asked, goals: Sequence[Goal], quantize: str | None) -> None:
        self._model, self._asked, self._settings = model, asked, asked.settings
        self._openings = open_all(model, asked.prompts, asked.messages, asked.settings)
        self.prompts = [opening.prompt for opening in self._openings]
        self._job = bind(model, goals, dataclasses.replace(asked.settings, quantize=quantize))
        self._rows_a_prompt = asked.settings.num_samples * asked.settings.best_of
        self.rows = len(self._openings) * self._rows_a_prompt
        self.row_bytes = self._check_room(max(self._openings, key=lambda opening: len(opening.ids)))
        self._scored_ids = self._ids_to_score()

        self.started = 0  # Rows.
        self._unfinished = self.rows
        self._scores: list[Token] = []  # Those of the prompt whose rows are being started.
        self._candidates: dict[int, list[Row]] = {}  # The finished ones, by choice.
        self._remembered = self._written = 0

    def start_row(self, pool: Pool, ticket: Ticket) -> tuple[int, Member] | None:
        """The next row and its number, or None if the prompt is only to be scored."""
        number, self.started = self.started, self.started + 1
        prompt, within_prompt = divmod(number, self._rows_a_prompt)
        choice, candidate = divmod(number, self._settings.best_of)
        if self._asked.echo and not candidate:
            ticket.post(self._echo(pool, choice, prompt, is_first=not within_prompt))
        if self._asked.writes:
            return number, pool.admit(self._row(self._openings[prompt], within_prompt))
        if not candidate:
            ticket.post(Event(choice, None, "", finish_reason="length"))
        self._count_finished(ticket)
        return None

    def report(self, number: int, member: Member, ticket: Ticket) -> None:
        """Tell what the row has come to since its last step. Candidates wait until the best is known."""
        row, best_of = member.row, self._settings.best_of
        choice = number // best_of
        if best_of == 1:
            ticket.post(*self._events(choice, row))
        if row.steps_left:
            return
        self._written += len(row.draft.text_tokens)
        if number % self._rows_a_prompt == 0:
            self._remembered += max(0, (member.remembered or 0) - self._starts(number // self._rows_a_prompt))
        if best_of > 1:
            self._candidates.setdefault(choice, []).append(row)
            if len(self._candidates[choice]) == best_of:
                ticket.post(*self._events(choice, self._best(self._candidates.pop(choice))))
        self._count_finished(ticket)

    def _row(self, opening: Opening, number: int) -> Row:
        draft = Draft(self._model.tokenizer, self._job.settings, opening, number)
        return Row(self._job, draft, alternatives=self._asked.logprobs or 0)

    def _best(self, rows: list[Row]) -> Row:
        by_draft = {row.draft: row for row in sorted(rows, key=lambda row: row.draft.number)}
        best, _ = ranking.choose(list(by_draft), self._job.ranked)
        return by_draft[best]

    def _events(self, choice: int, row: Row) -> list[Event]:
        events = list(row.events(choice))
        # Clients that score a prompt count on one token after it, even if that is the end of the text.
        if self._asked.echo and not row.steps_left and row.draft.finish_reason == "end":
            end = row.draft.tokens[-1]
            events.insert(-1, Event(choice, end.id, "", end.log_prob, end.push, "", end.alternatives))
        return events

    def _echo(self, pool: Pool, choice: int, prompt: int, is_first: bool) -> Echo:
        text, ids = self._openings[prompt].prompt, self._scored_ids[prompt]
        if not ids:
            return Echo(choice, text)
        if is_first:
            self._scores = pool.score(ids, self._asked.logprobs or 0)
        return Echo(choice, text, ids[0], self._scores)

    def _count_finished(self, ticket: Ticket) -> None:
        self._unfinished -= 1
        if not self._unfinished:
            read = sum(len(opening.ids) - self._starts(n) for n, opening in enumerate(self._openings))
            ticket.close(Usage(read, self._remembered, self._written))

    def _starts(self, prompt: int) -> int:
        """1 if the model reads a start token before this prompt, which is no part of it."""
        return int(self._asked.messages is None and isinstance(self._asked.prompts[prompt], str))

    def _check_room(self, longest: Opening) -> int:
        """The bytes that a row may take."""
        slots = slots_of(self._model, self._row(longest, 0))
        if slots > MAX_SLOTS:
            raise ValueError(
                f"the prompt and max_tokens come to {slots:,} tokens; the limit is {MAX_SLOTS:,}"
            )
        capacity.affordable_rows(self._model, self._job.plan, slots, wanted=1)
        return capacity.row_bytes(self._model, self._job.plan, slots)

    def _ids_to_score(self) -> list[list[int]]:
        """For each prompt, its own tokens if they are to be listed: no start token, and no note."""
        asked, encode = self._asked, self._model.tokenizer.encode
        prompts = asked.prompts if asked.echo and asked.logprobs is not None else [""] * len(asked.prompts)
        scored = [encode(prompt) if isinstance(prompt, str) else prompt for prompt in prompts]
        if (longest := max(map(len, scored))) > (most := min(self._model.config.context, MAX_SLOTS)):
            raise ValueError(f"a prompt has {longest:,} tokens; with echo and logprobs the limit is {most:,}")
        if asked.logprobs is not None:
            tokens = self._settings.num_samples * sum(len(ids) + self._settings.length for ids in scored)
            if (listed := tokens * (1 + asked.logprobs)) > limits.LISTED_TOKENS:
                raise ValueError(
                    f"logprobs would list {listed:,} tokens; the limit is {limits.LISTED_TOKENS:,}"
                )
        return scored
