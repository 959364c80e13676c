"""The flags that the decoding commands share, and the settings that they stand for."""

import argparse
import importlib
import os
import re
from dataclasses import fields
from pathlib import Path
from typing import Any

from decoding.settings import CLASSIC, Settings
from decoding.terminal.goal_flags import add_goals, check_goals, steers
from gpt_keras_common.commands import Parser, load_tensorflow

_FILE_NAME = re.compile(r".+\.(txt|text|csv|tsv|json|jsonl|xlsx|lst|list)", re.IGNORECASE)


def add_shared(parser: Parser) -> None:
    _add_general(parser)
    _add_decoders(parser)
    _add_guarantees(parser)
    _add_steering(parser)
    _add_classic_knobs(parser)


def _add_general(parser: Parser) -> None:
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
    add("--finish_word", action="store_true", default=None, help="complete a word that the prompt cuts short")


def _add_decoders(parser: Parser) -> None:
    decoders = parser.add_argument_group("decoders", "With no filter given, top_p is 0.9.")
    either = decoders.add_mutually_exclusive_group()
    either.add_argument("--sample", action="store_true", help="draw tokens at random (the default)")
    either.add_argument("--greedy", action="store_true", default=None, help="always take the likeliest token")
    either.add_argument("--beams", type=int, help="beam search of this width")
    add = decoders.add_argument
    add("--temperature", type=float, help="below 1 is safer, above 1 wilder")
    add("--top_k", type=int, help="keep the k likeliest tokens; 0 keeps all")
    add("--top_p", type=float, help="keep the likeliest tokens up to this mass; 1 keeps all")
    add("--min_p", type=float, help="keep the tokens that are at least this share as likely as the best")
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


def _add_guarantees(parser: Parser) -> None:
    add = parser.add_argument_group("guarantees").add_argument
    phrases: dict[str, Any] = {
        "nargs": "+",
        "action": "extend",
        "type": phrase_or_file,
        "metavar": "PHRASE|FILE",
    }
    add("--require", **phrases, help="each appears whole")
    add("--ban", **phrases, help="none appears, in any letter case")
    add("--min_length", type=int, help="new tokens at least")
    add(
        "--whole_sentences",
        action="store_true",
        default=None,
        help="stop at a sentence's end, within --length",
    )


def _add_steering(parser: Parser) -> None:
    add = add_goals(parser).add_argument
    add("--strength", type=float, help="0 is unsteered (default: 1)")
    add("--best_of", type=int, metavar="N", help="draw N for each sample and keep the best")
    add("--grad_length", type=int, help="steer this many tokens only")
    add("--horizon_length", type=int, help="a head's look-ahead (default: 1 with a classic knob, else 0)")


def _add_classic_knobs(parser: Parser) -> None:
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
    """The settings that were given, checked, with files of phrases read."""
    given = {f.name: value for f in fields(Settings) if (value := getattr(args, f.name, None)) is not None}
    try:
        settings = Settings(**given)
    except ValueError as error:
        parser.error(str(error))
    check_goals(parser, args)
    knobs = [name for name in (*CLASSIC, "strength", "grad_length", "horizon_length") if name in given]
    if knobs and not (steers(args) or getattr(args, "interactive", False)):
        parser.error(
            f"--{knobs[0]} needs something to steer toward: give -B, -D or --control, --about or --tone"
        )
    if settings.classic_given and steers(args) and not (args.bag_of_words or args.discrim):
        parser.error(f"--{settings.classic_given[0]} is for -B and -D; other steering takes --strength")
    return {name: getattr(settings, name) for name in given}


def load_runtimes(args: argparse.Namespace) -> None:
    """Before the model, so that a missing extra is reported at once."""
    load_tensorflow(keep_programs=True)
    if args.quantize:
        importlib.import_module("gpt_keras.backends.eight_bits")


def phrase_or_file(text: str) -> str | Path:
    """A plain word stays a word even if a file has its name. A missing list must not pass for a phrase."""
    path = Path(os.path.expanduser(text))
    has_folder_or_suffix = path.name != text or bool(path.suffix)
    if _FILE_NAME.fullmatch(text) or (has_folder_or_suffix and os.path.isfile(path)):
        return path
    return text


def unescape(text: str) -> str:
    return text.replace(r"\n", "\n").replace(r"\t", "\t")
