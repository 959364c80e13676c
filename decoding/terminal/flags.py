"""The flags that the decoding commands share, made from the table of options."""

import argparse
import importlib
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

from decoding import options as table
from decoding.options import CLASSIC, OPTIONS
from decoding.settings import Settings
from decoding.terminal.goal_flags import add_goals, check_goals, steers
from gpt_keras_common.commands import Parser, hidden, load_tensorflow

if TYPE_CHECKING:
    from gpt_keras.quantized_model import Model

_FILE_NAME = re.compile(r".+\.(txt|text|csv|tsv|json|jsonl|xlsx|lst|list)", re.IGNORECASE)
_HEADINGS = {
    table.Decoder: "decoders",
    table.Guarantee: "guarantees",
    table.Steering: "strength and choice",
    table.Classic: "classic knobs",
}


def add_shared(parser: Parser) -> None:
    parser.add_model()
    parser.add_argument(
        "--precision", choices=("float32", "mixed_bfloat16", "mixed_float16"), help="default: float32"
    )
    add_goals(parser)
    groups: dict[type, Any] = {
        kind: parser.add_argument_group(heading, kind.__doc__) for kind, heading in _HEADINGS.items()
    }
    either = groups[table.Decoder].add_mutually_exclusive_group()
    either.add_argument("--sample", action="store_true", help="draw tokens at random (the default)")
    for name, option in OPTIONS.items():
        if option.help.flag:
            add_option(either if name in ("greedy", "beams") else groups.get(type(option.help), parser), name)


def add_option(group: Any, name: str) -> None:
    """The flag of one option. It is None when it is not given."""
    option = OPTIONS[name]
    default = CLASSIC.get(name, option.default)
    shown = f" (default: {default})" if default else ""
    group.add_argument(f"--{name}", default=None, help=option.help.text + shown, **_how_to_read(name))


def _how_to_read(name: str) -> dict[str, Any]:
    kind = OPTIONS[name].kind
    several = {"nargs": "+", "action": "extend", "metavar": "TEXT"}
    if name in ("require", "ban"):
        return several | {"type": phrase_or_file, "metavar": "PHRASE|FILE"}
    if name == "stop":
        return several | {"type": unescape}
    if name == "json_schema":
        return {"type": _json_or_file, "metavar": "FILE|JSON"}
    if get_origin(kind) is tuple:
        return several
    if get_origin(kind) is Literal:
        return {"type": str.lower, "choices": get_args(kind)}
    if kind is bool:
        return {"action": "store_true"}
    return {"type": kind, "metavar": {int: "N", float: "X", str: "TEXT"}[kind]}


def given(args: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name in OPTIONS if (value := getattr(args, name, None)) is not None}


def options(parser: Parser, args: argparse.Namespace) -> dict[str, Any]:
    """The options that were given, checked, with their files read."""
    try:
        settings = Settings(**given(args))
    except ValueError as error:
        parser.error(str(error))
    check_goals(parser, args)
    knobs = [name for name in (*CLASSIC, "strength", "grad_length", "horizon_length") if settings.given(name)]
    if knobs and not (steers(args) or getattr(args, "interactive", False)):
        parser.error(
            f"--{knobs[0]} needs something to steer toward: give -B, -D or --control, --about or --tone"
        )
    if settings.classic_given and steers(args) and not (args.bag_of_words or args.discrim):
        parser.error(f"--{settings.classic_given[0]} is for -B and -D; other steering takes --strength")
    return settings.as_options()


def load_runtimes(args: argparse.Namespace, may_skip_tensorflow: bool = False) -> None:
    """Before the model, so that a missing extra is reported at once."""
    if args.quantize and may_skip_tensorflow:
        with hidden("tensorflow"):
            importlib.import_module("gpt_keras")
    else:
        load_tensorflow()
    if args.quantize:
        importlib.import_module("gpt_keras.backends.quantized")


def load_model(name: str, quantize: str | None, dtype: str | None = None) -> "Model":
    import gpt_keras
    from gpt_keras.quantized_model import QuantizedModel

    return QuantizedModel(name, quantize, dtype) if quantize else gpt_keras.load(name, dtype=dtype)


def phrase_or_file(text: str) -> str | Path:
    """A plain word stays a word even if a file has its name. A missing list must not pass for a phrase."""
    path = Path(os.path.expanduser(text))
    has_folder_or_suffix = path.name != text or bool(path.suffix)
    if _FILE_NAME.fullmatch(text) or (has_folder_or_suffix and os.path.isfile(path)):
        return path
    return text


def _json_or_file(text: str) -> str | Path:
    return text if text.lstrip().startswith("{") else Path(os.path.expanduser(text))


def unescape(text: str) -> str:
    return text.replace(r"\n", "\n").replace(r"\t", "\t")
