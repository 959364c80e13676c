"""Continue a prompt, steered toward a subject or a tone if you like."""

import argparse
import json
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, NamedTuple

from decoding.settings import Settings, check_prompts
from decoding.terminal import display, flags, goal_flags
from decoding.terminal.prompt_rows import Prompts, read_prompt_rows
from gpt_keras_common.commands import Parser, command, notice

if TYPE_CHECKING:
    from decoding.samples import Sample
    from decoding.steering.goal import Goal
    from gpt_keras.quantized_model import Model


class _Call(NamedTuple):
    """Prompts that are written with the same goals and settings."""

    prompts: list[str]
    steer: "list[Goal]"
    settings: Settings


def _parser() -> Parser:
    parser = Parser("decoding.generate", __doc__)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--prompt", "--cond_text", default="", help="the text to continue (default: none, a new document)")
    add("--prompts", metavar="FILE", help="one a line, or JSON Lines or a table, whose rows may have options")
    add = parser.add_argument
    add("--interactive", action="store_true", help="write a story together, a passage at a time")
    add("--uncond", action="store_true", help="ignore the prompt")
    add("--json", action="store_true", help="print one JSON object a sample")
    add(
        "--colorama",
        action="store_true",
        help="colour the bag's words and show an unsteered sample, as a terminal does",
    )
    add(
        "--verbosity",
        type=str.lower,
        choices=("quiet", "regular", "verbose", "very_verbose"),
        default="regular",
        help="quiet hides progress; verbose lists each token's log-probability and push on stderr",
    )
    flags.add_shared(parser)
    return parser


@command
def main(argv: Sequence[str] | None = None) -> None:
    parser = _parser()
    args = parser.parse_args(argv)
    settings = Settings(**flags.options(parser, args)).seeded()
    if args.interactive and (args.json or args.prompts or settings.num_samples > 1):
        parser.error("--interactive writes one story, so it takes no --json, --prompts or --num_samples")
    if args.interactive and (args.chat or args.suffix):
        parser.error("--interactive writes a story on from its end, so it takes no --chat or --suffix")

    if args.prompts and not args.uncond:
        rows = read_prompt_rows(args.prompts, settings)
    else:
        rows = [Prompts(["" if args.uncond else args.prompt], settings)]
    for row in rows:
        check_prompts(row.texts, row.settings)

    has_trained_goals = args.bag_of_words or args.discrim or args.control or args.interactive
    flags.load_runtimes(args, may_skip_tensorflow=not has_trained_goals)
    import decoding

    steer = goal_flags.goals(args)
    calls = [_Call(row.texts, [*steer, *row.goals()], row.settings) for row in rows]
    _check_with_tokenizer(args.model, [call.settings for call in calls])
    model = flags.load_model(args.model, args.quantize, args.precision)
    _tell_of_long_prompts_once()
    # This writes nothing yet, but it checks the goals against the model before anything is printed.
    progress = args.verbosity != "quiet"
    results = [
        decoding.generate_samples(model, prompts, steer=goals, progress=progress, **own.as_options())
        for prompts, goals, own in calls
    ]
    if args.seed is None and settings.samples_at_random:
        notice(f"seed {settings.seed}")

    if args.interactive:
        from decoding.terminal.interactive import StorySession

        StorySession(model, calls[0].prompts[0], steer, settings.as_options()).run()
    else:
        for call, samples in zip(calls, results, strict=True):
            _print(model, call, samples, args, is_only_call=len(calls) == 1)


def _tell_of_long_prompts_once() -> None:
    """A prompt is given to the library more than once, and so is a story as it grows."""
    from decoding.search.run import LongPromptWarning

    show = warnings.showwarning

    def show_once(message: Warning | str, category: type[Warning], *place: Any) -> None:
        show(message, category, *place)
        if category is LongPromptWarning:
            warnings.simplefilter("ignore", category)

    warnings.showwarning = show_once  # type: ignore[assignment]


def _check_with_tokenizer(model_name: str, all_settings: Sequence[Settings]) -> None:
    """Before the weights, which may have to be downloaded."""
    from decoding.guarantees.required import check_fit
    from gpt_keras.quantized_model import tokenizer_of

    if not any(settings.require or settings.chat for settings in all_settings):
        return
    tokenizer = tokenizer_of(model_name)
    for settings in all_settings:
        check_fit(tokenizer, settings)
        if settings.chat:
            tokenizer.encode_chat([{"role": "user", "content": ""}])


def _print(
    model: "Model",
    call: _Call,
    samples: "Iterator[Sample]",
    args: argparse.Namespace,
    is_only_call: bool,
) -> None:
    import decoding
    from decoding.engine.openings import chat_settings

    prompts, steer, settings = call
    if verbose := args.verbosity.endswith("verbose"):
        samples = _with_tokens_listed(model, samples)
    compared = bool(steer) and (args.colorama or sys.stdout.isatty())
    if args.json:
        for sample in samples:
            fields = {name: value for name, value in asdict(sample).items() if value is not None}
            display.show(json.dumps(fields))
    elif compared or verbose or not is_only_call or len(prompts) * settings.num_samples > 1:
        plain: dict[str, Any] = chat_settings(model.tokenizer, settings).unsteered() | {"num_samples": 1}
        baselines = decoding.generate_samples(model, prompts, **plain) if compared else None
        _list(samples, baselines, call, coloured=args.colorama or display.wants_colour())
    elif settings.choice:
        sample = next(samples)  # Its prompt has the space that the answer needs.
        print(_shown_before(sample.prompt, settings) + display.printable(sample.text))
    else:
        print(_shown_before(prompts[0], settings), end="", flush=True)
        for piece in decoding.stream_text(model, prompts[0], steer=steer, **settings.as_options()):
            print(display.printable(piece), end="", flush=True)
        print(display.printable(settings.suffix))


def _shown_before(prompt: str, settings: Settings) -> str:
    """A reply does not go on from its prompt, and JSON must parse."""
    return "" if settings.chat or settings.json_schema is not None else display.printable(prompt)


def _with_tokens_listed(model: "Model", samples: "Iterator[Sample]") -> "Iterator[Sample]":
    for sample in samples:
        for token, log_prob, push in zip(sample.token_ids, sample.log_probs, sample.pushes, strict=True):
            notice(f"{model.tokenizer.decode([token])!r:<24} log p {log_prob:6.2f}  push {push:+5.2f}")
        yield sample


def _list(
    samples: "Iterator[Sample]", baselines: "Iterator[Sample] | None", call: _Call, coloured: bool
) -> None:
    """Each sample under a heading. With `baselines`, each prompt's first comes after an unsteered one."""
    import decoding

    _, steer, settings = call
    patterns = [topic.pattern for topic in steer if coloured and isinstance(topic, decoding.Topic)]

    def show(heading: str, sample: decoding.Sample) -> None:
        text = display.highlight(display.printable(sample.text), patterns)
        before, after = _shown_before(sample.prompt, settings), display.printable(settings.suffix)
        display.show(f"== {heading} ==\n{before}{text}{after}\n")

    for sample in samples:
        if baselines and sample.index == 0:
            show("unsteered", next(baselines))
        show(f"{'steered' if steer else 'sample'} {sample.index + 1}", sample)


if __name__ == "__main__":
    main()
