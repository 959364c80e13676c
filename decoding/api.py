"""The library's entry points. `options` are the fields of `Settings`.

Each checks its arguments when it is called, and writes only as its result is read.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from decoding.engine.job import Job, has_scorer
from decoding.engine.openings import chat_settings, open_all
from decoding.samples import Sample
from decoding.search.run import Run
from decoding.settings import Settings, check_prompts
from decoding.steering.goal import Goals
from gpt_keras.chat import Messages
from gpt_keras.quantized_model import Model


def generate_text(
    model: Model,
    prompt: str = "",
    *,
    messages: Messages | None = None,
    steer: Goals = (),
    progress: bool = False,
    **options: Any,
) -> str:
    """One continuation of `prompt`, or the assistant's reply to `messages`."""
    return next(_run(model, [prompt], messages, steer, _for_one_sample(options)).samples(progress)).text


def stream_text(
    model: Model,
    prompt: str = "",
    *,
    messages: Messages | None = None,
    steer: Goals = (),
    **options: Any,
) -> Iterator[str]:
    """`generate_text` in pieces, as it is written. Beam search and `best_of` give it all at the end."""
    run = _run(model, [prompt], messages, steer, _for_one_sample(options))
    return (event.text for event in run.events() if event.text)


def generate_samples(
    model: Model,
    prompts: str | Sequence[str] = "",
    *,
    messages: Messages | None = None,
    steer: Goals = (),
    progress: bool = False,
    **options: Any,
) -> Iterator[Sample]:
    """`num_samples` for each prompt, in order, each as soon as its batch is finished."""
    prompts = [prompts] if isinstance(prompts, str) else list(prompts)
    return _run(model, prompts, messages, steer, options).samples(progress)


def _run(
    model: Model, prompts: list[str], messages: Messages | None, steer: Goals, options: dict[str, Any]
) -> Run:
    settings = Settings(**options if messages is None else options | {"chat": True})
    check_prompts(prompts, settings)
    job = Job(model, steer, chat_settings(model.tokenizer, settings, has_scorer(steer)).seeded())
    return Run(job, open_all(job, prompts, messages))


def _for_one_sample(options: dict[str, Any]) -> dict[str, Any]:
    if options.get("num_samples", 1) != 1:
        raise ValueError("this function gives one text; for several, call generate_samples")
    return options
