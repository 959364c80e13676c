"""One step for all the rows that are under way, with one pass over the weights."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import tensorflow as tf

from decoding.engine.draft import Token
from decoding.engine.row import Row, with_alternatives
from decoding.engine.sharing.member import Member
from decoding.engine.sharing.passes import Passes
from decoding.engine.sharing.pieces import Pieces
from decoding.engine.sharing.shelf import Shelf
from gpt_keras import Transformer
from gpt_keras.backends.xla import EXACT, Backend

_READ_IN_A_TURN = 256  # Tokens. A long prompt is read in parts, so that the other rows go on meanwhile.


class Pool:
    """The methods of its rows must run beside the clean memory, or have no memories. One thread uses it."""

    def __init__(self, model: Transformer, backend: Backend) -> None:
        self._model, self._shelf = model, Shelf(model.config)
        self._passes, self.pieces = _passes(model, backend), Pieces(model, backend)

    def admit(self, row: Row) -> Member:
        return Member(self._model, row, self._shelf, self._passes, self.pieces)

    def take_turn(self, members: Sequence[Member]) -> None:
        """Read on for the first member that needs it, and draw a token for each that is ready.

        A member that cannot go on gets an `error`, which does not touch the others.
        """
        if reader := next((member for member in members if not member.is_ready), None):
            with _blamed_on(reader):
                reader.read_on(_READ_IN_A_TURN)

        begun = {}
        for member in members:
            if member.is_ready and not member.error:
                with _blamed_on(member):
                    begun[member] = member.begin_step()
        if begun:
            for member, logits in zip(begun, self._shared_pass(begun), strict=True):
                with _blamed_on(member):
                    member.finish_step(logits)

    def _shared_pass(self, begun: dict[Member, tuple[int, np.ndarray]]) -> list[list[tf.Tensor | None]]:
        """For each member, the logits that it asks for."""
        lanes = [lane for member in begun for lane in member.lanes]
        counts = [len(member.lanes) for member in begun]
        newest, shifts = zip(*begun.values(), strict=True)
        ids_R1 = np.repeat(np.array(newest, np.int32), counts)[:, None]
        found = self._passes.forward(lanes, ids_R1, np.repeat(np.concatenate(shifts), counts, 0))

        hidden, entries = (np.split(each_lanes, np.cumsum(counts)[:-1]) for each_lanes in found)
        wanted = [member.to_project(*own) for member, *own in zip(begun, hidden, entries, strict=True)]
        hidden_RD = tf.concat([state for own in wanted for state in own if state is not None], 0)
        logits = iter(tf.split(self._passes.logits(hidden_RD), len(hidden_RD)))
        return [[None if state is None else next(logits) for state in own] for own in wanted]

    def score(self, ids: Sequence[int], alternatives: int) -> list[Token]:
        """Each token but the first, with its log-probability after those before it. They must fit a lane."""
        lane = self._shelf.open(ids[:-1], len(ids))
        while lane.unread:
            self._passes.read_some([lane], _READ_IN_A_TURN)
        tokens = []
        for start in range(0, lane.length, _READ_IN_A_TURN):
            stop = min(start + _READ_IN_A_TURN, lane.length)
            log_probs_TV = tf.nn.log_softmax(self._passes.logits(lane.hidden_SD[start:stop])).numpy()
            for token_id, log_probs_V in zip(ids[start + 1 : stop + 1], log_probs_TV, strict=True):
                token = Token(token_id, float(log_probs_V[token_id]))
                known_V = log_probs_V[: self._model.tokenizer.vocab_size]
                tokens.append(with_alternatives(token, known_V, alternatives))
        return tokens


def _passes(model: Transformer, backend: Backend) -> Passes:
    if backend is EXACT:
        return Passes(model)
    from decoding.engine.sharing.rounded_passes import RoundedPasses  # It needs an optional package.

    return RoundedPasses(model)


@contextmanager
def _blamed_on(member: Member) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        member.error = error
