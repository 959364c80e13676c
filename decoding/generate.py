"""Continue a prompt, steered toward a subject or a tone if you like."""

import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from decoding.settings import Settings, check_prompts
from decoding.terminal import display, flags, goal_flags
from gpt_keras_common.commands import Parser, command, notice
from gpt_keras_common.lists import read_prompts

if TYPE_CHECKING:
    from decoding.samples import Sample
    from decoding.steering.goal import Goal
    from gpt_keras import Transformer


def _parser() -> Parser:
    parser = Parser("decoding.generate", __doc__)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--prompt", "--cond_text", default="", help="the text to continue (default: none, a new document)")
    add("--prompts", metavar="FILE", help="a file of prompts: one a line, JSON Lines or a table")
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
    options = flags.options(parser, args)
    settings = Settings(**options).seeded()
    if args.interactive and (args.json or args.prompts or settings.num_samples > 1):
        parser.error("--interactive writes one story, so it takes no --json, --prompts or --num_samples")
    if args.interactive and args.chat:
        parser.error("--interactive writes a story, so it takes no --chat")

    prompts = [""] if args.uncond else read_prompts(args.prompts) if args.prompts else [args.prompt]
    check_prompts(prompts, settings)

    flags.load_runtimes(args)
    import decoding
    import gpt_keras
    from decoding.guarantees.required import check_fit
    from gpt_keras.formats.pretrained import load_tokenizer

    steer = goal_flags.goals(args)
    if settings.required:  # Before the weights, which may have to be downloaded.
        check_fit(load_tokenizer(args.model), settings)
    if settings.chat:
        load_tokenizer(args.model).encode_chat([{"role": "user", "content": ""}])
    model = gpt_keras.load(args.model, dtype=args.precision)
    options["seed"] = settings.seed
    # This writes nothing yet, but it checks the goals against the model before anything is printed.
    progress = args.verbosity != "quiet"
    samples = decoding.generate_samples(model, prompts, steer=steer, progress=progress, **options)
    if args.seed is None and settings.samples_at_random:
        notice(f"seed {settings.seed}")
    if verbose := args.verbosity.endswith("verbose"):
        samples = _with_tokens_listed(model, samples)

    compared = bool(steer) and (args.colorama or sys.stdout.isatty())
    if args.interactive:
        from decoding.terminal.interactive import StorySession

        StorySession(model, prompts[0], steer, options).run()
    elif args.json:
        for sample in samples:
            fields = {name: value for name, value in asdict(sample).items() if value is not None}
            display.show(json.dumps(fields))
    elif compared or verbose or len(prompts) * settings.num_samples > 1:
        plain: dict[str, Any] = settings.unsteered() | {"num_samples": 1}
        baselines = decoding.generate_samples(model, prompts, **plain)
        coloured = args.colorama or display.wants_colour()
        _list(samples, baselines if compared else None, steer, coloured, settings.chat)
    else:
        print("" if settings.chat else display.printable(prompts[0]), end="", flush=True)
        for piece in decoding.stream_text(model, prompts[0], steer=steer, **options):
            print(display.printable(piece), end="", flush=True)
        print()


def _with_tokens_listed(model: "Transformer", samples: "Iterator[Sample]") -> "Iterator[Sample]":
    for sample in samples:
        for token, log_prob, push in zip(sample.token_ids, sample.log_probs, sample.pushes, strict=True):
            notice(f"{model.tokenizer.decode([token])!r:<24} log p {log_prob:6.2f}  push {push:+5.2f}")
        yield sample


def _list(
    samples: "Iterator[Sample]",
    baselines: "Iterator[Sample] | None",
    steer: "Sequence[Goal]",
    coloured: bool,
    chat: bool,
) -> None:
    """Each sample under a heading. With `baselines`, each prompt's first comes after an unsteered one."""
    import decoding

    patterns = [topic._pattern for topic in steer if coloured and isinstance(topic, decoding.Topic)]

    def show(heading: str, sample: decoding.Sample) -> None:
        text = display.highlight(display.printable(sample.text), patterns)
        prompt = "" if chat else display.printable(sample.prompt)
        display.show(f"== {heading} ==\n{prompt}{text}\n")

    for sample in samples:
        if baselines and sample.index == 0:
            show("unsteered", next(baselines))
        show(f"{'steered' if steer else 'sample'} {sample.index + 1}", sample)


if __name__ == "__main__":
    main()
