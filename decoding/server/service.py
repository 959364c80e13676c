"""A loaded model, with all that requests need of it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from decoding import settings
from decoding.engine.openings import most_note_tokens
from decoding.engine.sharing.member import MAX_SLOTS
from decoding.engine.sharing.pool import Pool
from decoding.server import fields, limits
from decoding.server.assets import NOUNS, Assets
from decoding.server.errors import Refusal
from decoding.server.presets import Presets, named_in_errors
from decoding.server.scheduler import Scheduler
from decoding.server.warm_up import warm_up
from decoding.server.work import Work
from decoding.steering import descriptions, tones
from decoding.steering.goal import bind
from gpt_keras import Transformer, identity


class Service:
    """Making it takes a while, and `say` hears what it is doing. The model may not change afterwards."""

    def __init__(
        self,
        model: Transformer,
        name: str,
        *,
        quantize: str | None = None,
        assets: Path | None = None,
        presets: Presets | None = None,
        say: Callable[[str], None],
    ) -> None:
        self.model, self.name, self._quantize, self._presets = model, name, quantize, presets or {}
        if name in self._presets:
            raise ValueError(f"a preset cannot have the model's own name, {name}")
        identity.freeze(model)
        say("reading the bags, heads and controls")
        self._assets = Assets(model, assets)
        for preset in self._presets:
            with named_in_errors(preset):
                self.prepare(self.read({"model": preset}, is_chat=False))

        say("warming up")
        pool = Pool(model, bind(model, (), settings.Settings(quantize=quantize)).plan.backend)
        warm_up(model, pool, self._assets, quantize)
        self.scheduler = Scheduler(pool)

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
        return Work(self.model, asked, [self._assets.goal(wish) for wish in asked.wishes], self._quantize)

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
            "limits": {
                "context": min(self.model.config.context, MAX_SLOTS),
                "max_tokens": limits.MAX_TOKENS,
                "n": limits.CHOICES,
                "descriptions": descriptions.MAX_DESCRIPTIONS,
                "description_characters": descriptions.MAX_CHARACTERS,
                "assets": limits.ASSETS,
                "require": settings.MAX_REQUIRED,
                "ban": settings.MAX_BANNED,
                "phrase_characters": settings.MAX_PHRASE_CHARACTERS,
                "note_tokens": most_note_tokens(self.model),
                "logprobs": limits.LOGPROBS,
                "body_bytes": limits.BODY_BYTES,
            },
        }
