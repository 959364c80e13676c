"""Continue a prompt, steered toward topics or a sentiment if you like."""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from decoding.settings import Settings, check_prompts
from decoding.terminal import display, flags
from gpt_keras_common.commands import Parser, command, notice

if TYPE_CHECKING:
    from decoding import Attribute, Control
    from decoding.samples import Sample
    from gpt_keras import Transformer


def _parser() -> Parser:
    parser = Parser("decoding.generate", __doc__)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--prompt", "--cond_text", default="", help="the text to continue (default: none, a new document)")
    add("--prompts", metavar="FILE", help="a file of prompts, one a line")
    add = parser.add_argument
    add("--interactive", action="store_true", help="write a story together, a passage at a time")
    add("--uncond", action="store_true", help="ignore the prompt")
    add("--json", action="store_true", help="print one JSON object a sample")
    add(
        "--colorama",
        action="store_true",
        help="colour the bag's words and show an unsteered sample, as a terminal does",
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

    flags.load_runtimes(args)
    import decoding
    import gpt_keras

    prompts = [""] if args.uncond else flags.read_prompts(args.prompts) if args.prompts else [args.prompt]
    check_prompts(prompts, settings)
    steer = flags.steering(args)
    model = gpt_keras.load(args.model, dtype=args.precision)
    options["seed"] = settings.seed
    # Lazy, but it checks the heads against the model before anything is printed.
    samples = decoding.generate_samples(model, prompts, steer=steer, progress=True, **options)
    if args.seed is None and settings.samples_at_random:
        notice(f"seed {settings.seed}")

    if args.interactive:
        from decoding.terminal.interactive import Desk

        Desk(model, prompts[0], steer, options).run()
    elif args.json:
        for sample in samples:
            display.show(
                json.dumps({key: value for key, value in asdict(sample).items() if value is not None})
            )
    elif (steer and (args.colorama or sys.stdout.isatty())) or len(prompts) * settings.num_samples > 1:
        _list(args, model, prompts, steer, settings, samples)
    else:
        print(display.printable(prompts[0]), end="", flush=True)
        for piece in decoding.stream_text(model, prompts[0], steer=steer, **options):
            print(display.printable(piece), end="", flush=True)
        print()


def _list(
    args: argparse.Namespace,
    model: "Transformer",
    prompts: Sequence[str],
    steer: "Sequence[Attribute | Control]",
    settings: Settings,
    samples: "Iterator[Sample]",
) -> None:
    """Each sample under a heading; for a reader, after an unsteered one from the same decoder and seed."""
    import decoding

    coloured = args.colorama or display.wants_colour()
    patterns = [topic._pattern for topic in steer if coloured and isinstance(topic, decoding.Topic)]
    compared = bool(steer) and (args.colorama or sys.stdout.isatty())
    plain: dict[str, Any] = settings.unsteered() | {"num_samples": 1}
    baselines = decoding.generate_samples(model, prompts, **plain)

    def show(heading: str, sample: decoding.Sample) -> None:
        text = display.highlight(display.printable(sample.text), patterns)
        display.show(f"== {heading} ==\n{display.printable(sample.prompt)}{text}\n")

    for sample in samples:
        if compared and sample.index == 0:
            show("unsteered", next(baselines))
        show(f"{'steered' if steer else 'sample'} {sample.index + 1}", sample)


if __name__ == "__main__":
    main()
