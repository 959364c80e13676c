"""The texts that were read lately, so that a story which goes on is not read again."""

from collections.abc import Sequence

from decoding.engine.sharing.lane import Lane
from gpt_keras.config import Config

MAX_BYTES = 2**30  # Thirteen full memories of gpt2. A story with a subject and a tone has five.
MAX_LANES = 64
_SLOTS_A_BLOCK = 64  # So that each layer's part of a lane starts where TensorFlow can read it.


class Shelf:
    """A lane is on it from the start, so the rows of one prompt share a reading too."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._lanes: list[Lane] = []  # The oldest first.

    def blank(self, slots: int) -> Lane:
        """A lane that is not kept."""
        return Lane(self._config, slots + -slots % _SLOTS_A_BLOCK)

    def open(self, ids: Sequence[int], slots: int) -> Lane:
        """A new lane for `ids`. Their longest beginning that is known is copied, and the rest is unread."""
        lane = self.blank(slots)
        source = max(self._lanes, key=lambda kept: _common_length(kept.known, ids), default=None)
        if source is not None:
            count = _common_length(source.known, ids)
            lane.write(ids[:count], source.hidden_SD[:count], source.entries_2LHSK[:, :, :, :count])
            if count == len(source.known) and not source.unread:  # The new lane has all that it had.
                self._lanes.remove(source)
        lane.unread = list(ids[lane.length :])
        self._keep(lane)
        return lane

    def _keep(self, lane: Lane) -> None:
        self._lanes.append(lane)
        while len(self._lanes) > MAX_LANES or sum(kept.size for kept in self._lanes) > MAX_BYTES:
            del self._lanes[0]


def _common_length(first: Sequence[int], second: Sequence[int]) -> int:
    differences = (
        place for place, (one, other) in enumerate(zip(first, second, strict=False)) if one != other
    )
    return next(differences, min(len(first), len(second)))
