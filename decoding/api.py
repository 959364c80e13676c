"""The library's entry points. `options` are the fields of `Settings`.

Each checks its arguments when it is called, and writes only as its result is read.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from decoding.engine.batching import Order
from decoding.engine.openings import open_all
from decoding.samples import Sample
from decoding.settings import Settings, check_prompts
from decoding.steering.goal import Goals, bind
from gpt_keras import Transformer
from gpt_keras.chat import Messages


def generate_text(
    model: Transformer,
    prompt: str = "",
    *,
    messages: Messages | None = None,
    steer: Goals = (),
    progress: bool = False,
    **options: Any,
) -> str:
    """One continuation of `prompt`, or the assistant's reply to `messages`."""
    return next(_order(model, [prompt], messages, steer, _for_one_sample(options)).samples(progress)).text


def stream_text(
    model: Transformer,
    prompt: str = "",
    *,
    messages: Messages | None = None,
    steer: Goals = (),
    **options: Any,
) -> Iterator[str]:
    """`generate_text` in pieces, as it is written. Beam search and `best_of` give one piece, at the end."""
    settings = _for_one_sample(options)
    order = _order(model, [prompt], messages, steer, settings)
    if settings.beams > 1 or settings.best_of > 1:
        return (sample.text for sample in order.samples())
    return (event.text for event in order.events() if event.text)


def generate_samples(
    model: Transformer,
    prompts: str | Sequence[str] = "",
    *,
    messages: Messages | None = None,
    steer: Goals = (),
    progress: bool = False,
    **options: Any,
) -> Iterator[Sample]:
    """`num_samples` for each prompt, in order, each as soon as its batch is finished."""
    prompts = [prompts] if isinstance(prompts, str) else list(prompts)
    return _order(model, prompts, messages, steer, Settings.from_options(options)).samples(progress)


def _order(
    model: Transformer, prompts: list[str], messages: Messages | None, steer: Goals, settings: Settings
) -> Order:
    check_prompts(prompts, settings)
    openings = open_all(model, prompts, messages, settings)
    return Order(model, bind(model, steer, settings.seeded()), openings)


def _for_one_sample(options: dict[str, Any]) -> Settings:
    settings = Settings.from_options(options)
    if settings.num_samples != 1:
        raise ValueError("this function gives one text; for several, call generate_samples")
    return settings
