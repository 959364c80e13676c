"""The `gpt-keras` console script: every command, from any folder."""

import argparse
import importlib.machinery
import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path

from gpt_keras_common.commands import Parser

COMMANDS = {
    "generate": "decoding.generate",
    "serve": "decoding.serve",
    "evaluate": "decoding.evaluate",
    "export": "decoding.export",
    "prepare": "data.prepare",
    "finetune": "training.finetune",
    "perplexity": "training.perplexity",
    "discriminator": "training.discriminator",
    "control": "training.control",
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser("gpt-keras", "GPT and GPT-2 in Keras. Each command has its own --help.")
    parser.add_argument("command", choices=COMMANDS)
    parser.add_argument("flags", nargs=argparse.REMAINDER, help="the command's flags")
    args = parser.parse_args(argv)
    _claim_packages("data", "training")
    flags = [*args.flags, "--traceback"] if args.traceback else args.flags
    importlib.import_module(COMMANDS[args.command]).main(flags)


def _claim_packages(*names: str) -> None:
    """Bind these names to our folders, which a regular package anywhere on the path would shadow."""
    for name in names:
        spec = importlib.machinery.PathFinder.find_spec(name, [str(Path(__file__).parent.parent)])
        if spec and name not in sys.modules:
            spec.submodule_search_locations = list(spec.submodule_search_locations or [])
            sys.modules[name] = importlib.util.module_from_spec(spec)
