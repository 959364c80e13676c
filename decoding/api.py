"""The library's entry points. `options` are the fields of `Settings`."""

from collections.abc import Iterator, Sequence
from typing import Any

from decoding.engine import batching, host_loop
from decoding.samples import Sample
from decoding.settings import Settings, check_prompts
from decoding.steering.binding import Steer, bind
from gpt_keras import Transformer

_STREAM_PAUSE = 0.15


def generate_text(model: Transformer, prompt: str = "", *, steer: Steer = (), **options: Any) -> str:
    """One continuation of `prompt`."""
    return next(generate_samples(model, [prompt], steer=steer, **_one_sample(options))).text


def stream_text(model: Transformer, prompt: str = "", *, steer: Steer = (), **options: Any) -> Iterator[str]:
    """`generate_text` in pieces, as it is written. Beam search and `best_of` give one piece, at the end."""
    settings = _checked([prompt], _one_sample(options))
    if settings.beams > 1 or settings.best_of > 1:
        return iter([generate_text(model, prompt, steer=steer, **options)])
    binding = bind(model, steer, settings)

    def pieces() -> Iterator[str]:
        draft, sent = next(batching.new_drafts(model, [prompt], settings, 1)), 0
        for _ in host_loop.write(model, binding, settings, [draft], 1, _STREAM_PAUSE):
            if piece := draft.settled[sent:]:
                sent += len(piece)
                yield piece

    return pieces()


def generate_samples(
    model: Transformer,
    prompts: str | Sequence[str] = "",
    *,
    steer: Steer = (),
    progress: bool = False,
    **options: Any,
) -> Iterator[Sample]:
    """`num_samples` for each prompt, in order, each as soon as its batch is finished."""
    prompts = [prompts] if isinstance(prompts, str) else list(prompts)
    settings = _checked(prompts, options)
    return batching.samples(model, prompts, bind(model, steer, settings), settings, progress)


def _checked(prompts: Sequence[str], options: dict[str, Any]) -> Settings:
    settings = Settings(**options).seeded()
    check_prompts(prompts, settings)
    return settings


def _one_sample(options: dict[str, Any]) -> dict[str, Any]:
    if options.get("num_samples", 1) != 1:
        raise ValueError("this function gives one text; for several, call generate_samples")
    return options
