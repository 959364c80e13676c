"""The flags that commands share, and the objects they stand for."""

import argparse
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from decoding.settings import CLASSIC, Settings, check_weight
from gpt_keras_common.commands import Parser, load_tensorflow, silenced

if TYPE_CHECKING:
    from decoding import Attribute, Control

_MAX_PROMPT_FILE_BYTES = 50 * 2**20


def add_attributes(parser: Parser, controls: bool = True) -> Any:
    """Returns their group of flags."""
    group = parser.add_argument_group("steering", "A negative weight steers away.")
    add = group.add_argument
    add(
        "-B",
        "--bag_of_words",
        action="append",
        default=[],
        metavar="BAG[:WEIGHT]",
        help="a topic or a file; repeat, or join with ;",
    )
    add(
        "-D",
        "--discrim",
        action="append",
        default=[],
        metavar="HEAD[:WEIGHT]",
        help="sentiment, clickbait or a head's file",
    )
    add(
        "--class_label",
        action="append",
        default=[],
        metavar="CLASS",
        help="by name or number, one for each -D",
    )
    parser.set_defaults(control=[])
    if controls:
        about = "positive, negative, space or a file from training.control"
        add("--control", action="append", metavar="CONTROL[:WEIGHT]", help=about)
    return group


def add_shared(parser: Parser) -> None:
    add = parser.add_argument
    parser.add_model()
    add("--precision", choices=("float32", "mixed_bfloat16", "mixed_float16"), help="default: float32")
    add("--quantize", type=str.lower, choices=("int8",), help="decode faster, with weights rounded to 8 bits")
    add("--length", type=int, help=f"new tokens at most (default: {Settings.length})")
    add("--num_samples", type=int, help="samples for each prompt")
    add(
        "--batch_size",
        type=int,
        help=f"rows decoded at once; changes no text (default: {Settings.batch_size})",
    )
    add("--seed", type=int, help="makes the run repeatable")

    decoders = parser.add_argument_group("decoders", "With neither filter given, top_p is 0.9.")
    either = decoders.add_mutually_exclusive_group()
    either.add_argument("--sample", action="store_true", help="draw tokens at random (the default)")
    either.add_argument("--greedy", action="store_true", default=None, help="always take the likeliest token")
    either.add_argument("--beams", type=int, help="beam search of this width")
    add = decoders.add_argument
    add("--temperature", type=float, help="below 1 is safer, above 1 wilder")
    add("--top_k", type=int, help="keep the k likeliest tokens; 0 keeps all")
    add("--top_p", type=float, help="keep the likeliest tokens up to this mass; 1 keeps all")
    add("--repetition_penalty", type=float, help="above 1 discourages tokens already used")
    add("--no_repeat_ngram", type=int, metavar="N", help="never repeat a run of N tokens")
    add(
        "--stop",
        nargs="+",
        action="extend",
        type=unescape,
        metavar="TEXT",
        help=r"end at this; \n is a newline",
    )

    add = add_attributes(parser).add_argument
    add("--strength", type=float, help="0 is unsteered (default: 1)")
    add("--best_of", type=int, metavar="N", help="draw N for each sample and keep the best")
    add("--grad_length", type=int, help="steer this many tokens only")
    add("--horizon_length", type=int, help="a head's look-ahead (default: 1 with a classic knob, else 0)")

    about = "Any of these selects the published algorithm, with top_k 10 unless a filter is given."
    add = parser.add_argument_group("classic knobs", about).add_argument
    for name, meaning in {
        "stepsize": "of each gradient step",
        "num_iterations": "gradient steps a token",
        "gamma": "the power of the gradient's norm",
        "kl_scale": "the weight of the KL term",
        "gm_scale": "the steered distribution's share of the fusion",
        "window_length": "memory positions that are perturbed; 0 is all",
    }.items():
        add(f"--{name}", type=type(CLASSIC[name]), help=f"{meaning} (default: {CLASSIC[name]})")
    add(
        "--window", choices=("oldest", "newest"), help=f"where the window lies (default: {CLASSIC['window']})"
    )
    add("--decay", action="store_true", default=None, help="ramp the perturbation up across the window")


def options(parser: Parser, args: argparse.Namespace) -> dict[str, Any]:
    """The settings that were given, checked."""
    given = {f.name: getattr(args, f.name) for f in fields(Settings) if getattr(args, f.name) is not None}
    try:
        settings = Settings(**given)
    except ValueError as error:
        parser.error(str(error))
    check_attributes(parser, args)
    idle = [
        *settings.classic_given,
        *(name for name in ("strength", "grad_length", "horizon_length") if name in given),
    ]
    if idle and not (steers(args) or getattr(args, "interactive", False)):
        parser.error(f"--{idle[0]} needs something to steer toward: give -B, -D or --control")
    if settings.classic_given and args.control and not (args.bag_of_words or args.discrim):
        parser.error(f"--{settings.classic_given[0]} is for -B and -D; a control takes --strength")
    return given


def load_runtimes(args: argparse.Namespace) -> None:
    """Before the model, so that a missing extra is reported at once."""
    load_tensorflow(keep_programs=True)
    if args.quantize:
        with silenced():
            from gpt_keras.backends import litert

            litert.start()


def steers(args: argparse.Namespace) -> bool:
    return bool(args.bag_of_words or args.discrim or args.control)


def check_attributes(parser: Parser, args: argparse.Namespace) -> None:
    if len(args.discrim) != len(args.class_label):
        parser.error("each -D needs one --class_label, such as: -D sentiment --class_label very_positive")


def weighted_names(given: Sequence[str]) -> list[tuple[str, float]]:
    """From flags such as "space;military:-0.5"."""
    named: list[tuple[str, float]] = []
    for flag in given:
        parts = [flag] if Path(flag).is_file() else [part.strip() for part in flag.split(";") if part.strip()]
        named += map(_weighted, parts or [flag])
    return named


def attributes(args: argparse.Namespace) -> "list[Attribute]":
    """The bags, then the heads."""
    from decoding import Classifier, Topic

    heads = zip(map(_weighted, args.discrim), args.class_label, strict=True)
    return [
        *(Topic(*bag) for bag in weighted_names(args.bag_of_words)),
        *(Classifier(name, label, weight) for (name, weight), label in heads),
    ]


def steering(args: argparse.Namespace) -> "list[Attribute | Control]":
    from decoding import Control

    return [*attributes(args), *(Control(*named) for named in weighted_names(args.control))]


def read_prompts(path: str) -> list[str]:
    from gpt_keras_common.text import read_text

    prompts = [line.strip() for line in read_text(path, _MAX_PROMPT_FILE_BYTES).split("\n") if line.strip()]
    if not prompts:
        raise ValueError(f"{path} holds no text")
    return prompts


def _weighted(text: str) -> tuple[str, float]:
    name, _, suffix = text.rpartition(":")
    try:
        weight = float(suffix)
    except ValueError:
        return text, 1.0
    return (name, check_weight(weight)) if name and not Path(text).is_file() else (text, 1.0)


def unescape(text: str) -> str:
    return text.replace(r"\n", "\n").replace(r"\t", "\t")
