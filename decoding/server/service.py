"""A loaded model, with all that requests need of it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from decoding.engine import capacity
from decoding.engine.batch import Batch
from decoding.engine.job import Job
from decoding.engine.openings import chat_settings, most_note_tokens
from decoding.guarantees.checks import MAX_BANNED, MAX_PHRASE_CHARACTERS, MAX_REQUIRED
from decoding.server import fields, limits
from decoding.server.assets import NOUNS, Assets
from decoding.server.channel import Channel, Update
from decoding.server.errors import Refusal
from decoding.server.larger_models import larger_model
from decoding.server.presets import Presets, named_in_errors
from decoding.server.scheduler import Scheduler
from decoding.server.work import Work
from decoding.steering import descriptions, tones
from gpt_keras import identity
from gpt_keras.backends.pages import PAGE_SIZE, PagePool, token_bytes
from gpt_keras.backends.passes import ROW_COUNTS
from gpt_keras.quantized_model import Model, QuantizedModel, passes_of

_CACHE_BYTES = 2**30
_MOST_POOL_TOKENS = 2**17


class Service:
    """Making it takes a while, and `say` hears what it is doing. The model may not change afterwards."""

    def __init__(
        self,
        model: Model,
        name: str,
        *,
        assets: Path | None = None,
        presets: Presets | None = None,
        say: Callable[[str], None],
    ) -> None:
        self.model, self.name, self._presets = model, name, presets or {}
        if name in self._presets:
            raise ValueError(f"a preset cannot have the model's own name, {name}")
        self._quantize = model.quantize if isinstance(model, QuantizedModel) else None
        if not isinstance(model, QuantizedModel):
            identity.freeze(model)
        self.note_tokens = most_note_tokens(model)
        say("reading the bags, heads and controls")
        self._assets = Assets(model, assets)
        for preset in self._presets:
            with named_in_errors(preset):
                self.prepare(self.read({"model": preset}, is_chat=False))

        say("warming up")
        self.scheduler = _scheduler(model)
        self._warm_up()
        # A quantized model compiles nothing, and loads no float32 weights until a gradient needs them.
        if not self._quantize:
            self.scheduler.chores = self._chores()

    @property
    def model_names(self) -> list[str]:
        return [self.name, *self._presets]

    def check_model_name(self, name: object) -> None:
        if name not in self.model_names:
            message = f"unknown model {name!r:.60}; this server has {', '.join(self.model_names)}"
            raise Refusal(404, message, "model_not_found")

    def read(self, body: dict[str, Any], is_chat: bool) -> fields.Asked:
        """What a request asks for. Its own fields replace those of its preset."""
        name = body.get("model") or self.name
        self.check_model_name(name)
        return fields.read_request(fields.over_preset(self._presets.get(name, {}), body), is_chat)

    def prepare(self, asked: fields.Asked) -> Work:
        if (size := len(asked.settings.note)) > (most := limits.CHARACTERS_A_TOKEN * self.note_tokens):
            raise ValueError(f"the note has {size:,} characters; with this model the limit is {most:,}")
        settings = chat_settings(self.model.tokenizer, asked.settings)
        goals = [self._assets.goal(wish) for wish in asked.wishes]
        return Work(Job(self.model, goals, settings, asked.logprobs or 0), asked)

    def offer(self) -> dict[str, Any]:
        """What a client can steer with, and the limits."""
        goals = self._assets.goals
        return {
            "model": self.name,
            "chat": self.model.tokenizer.chat_template is not None,
            "quantize": self._quantize,
            "bags": list(goals["bag_of_words"]),
            "heads": {name: list(by_class) for name, by_class in goals["discrim"].items()},
            "controls": list(goals["control"]),
            "files": {f"{NOUNS[kind]}s": files for kind, files in self._assets.files.items()},
            "tones": tones.common(),
            "presets": list(self._presets),
            "larger_model": larger_model(self.model.count_params()),
            "limits": {
                "context": self.model.config.context,
                "max_tokens": limits.MAX_TOKENS,
                "n": limits.CHOICES,
                "descriptions": descriptions.MAX_DESCRIPTIONS,
                "description_characters": descriptions.MAX_CHARACTERS,
                "assets": limits.ASSETS,
                "require": MAX_REQUIRED,
                "ban": MAX_BANNED,
                "phrase_characters": MAX_PHRASE_CHARACTERS,
                "note_tokens": self.note_tokens,
                "logprobs": limits.LOGPROBS,
                "body_bytes": limits.BODY_BYTES,
            },
        }

    def _warm_up(self) -> None:
        """One steered token shows that the model works."""
        updates: list[Update] = []
        channel = self._ask_for_a_token({"about": "it"}, updates.extend)
        while not channel.is_closed:
            self.scheduler.take_turn()
        if isinstance(updates[-1], Refusal):
            raise ValueError(str(updates[-1]))

    def _chores(self) -> Iterator[None]:
        """A token for each number of rows and each kind of goal, so that few requests wait for a compiler."""
        kinds: list[dict[str, Any]] = [{"n": count} for count in ROW_COUNTS if count <= limits.CHOICES]
        kinds += [{"bag_of_words": {"name": name}} for name in self._assets.goals["bag_of_words"]]
        kinds += [{"discrim": {"name": name}, "class_label": 0} for name in self._assets.goals["discrim"]]
        for kind in kinds:
            with suppress(ValueError):  # A request that names the same file will be told.
                self._ask_for_a_token(kind, lambda _: None)
            yield

    def _ask_for_a_token(self, kind: dict[str, Any], hear: Callable[[Sequence[Update]], None]) -> Channel:
        # The prompt's last space has the tokenizer's spellings listed, which many requests need.
        asked = fields.read_request({"prompt": "It was ", "max_tokens": 1} | kind, is_chat=False)
        self.scheduler.submit(self.prepare(asked), channel := Channel(hear))
        return channel


def _scheduler(model: Model) -> Scheduler:
    """Its pool has its full size from the start, since each size has programs of its own."""
    size, affordable = token_bytes(model.config), capacity.comfortable_bytes()
    # A pool rounds up, to as much as four times what it is asked for.
    pool = PagePool(model.config, min(_MOST_POOL_TOKENS, affordable // size // 4))
    room = min(affordable, pool.size * PAGE_SIZE * size)
    cache_bytes = min(_CACHE_BYTES, room // 3)
    return Scheduler(Batch(pool, passes_of(model), cache_bytes // size), room - cache_bytes)
