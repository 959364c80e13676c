"""Serve a writing page, and OpenAI's API with steering, from one model that stays loaded."""

import argparse
import gc
import importlib.util
import os
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from decoding.server.presets import Presets, read_presets
from decoding.terminal import flags
from gpt_keras_common.checks import Range
from gpt_keras_common.commands import Parser, command, notice

if TYPE_CHECKING:
    from decoding.server.app import Status
    from decoding.server.service import Service


def _parser() -> Parser:
    parser = Parser("decoding.serve", __doc__)
    parser.add_model()
    add = parser.add_argument
    flags.add_option(parser, "quantize")
    add("--port", type=int, default=8000, help="0 takes any that is free (default: 8000)")
    add("--host", default="127.0.0.1", help="any but this machine's own needs a key (default: 127.0.0.1)")
    add("--api_key", metavar="KEY", help="that requests must bear (default: $GPT_KERAS_API_KEY, or none)")
    add(
        "--allow_origin",
        action="append",
        default=[],
        type=lambda origin: origin.lower().rstrip("/"),
        metavar="ORIGIN",
        help="lets another web page call the API, such as http://localhost:8080; may be repeated",
    )
    add("--assets", type=Path, metavar="FOLDER", help="your bags, heads and controls, for requests to name")
    add("--presets", type=Path, metavar="FILE", help="named sets of fields, in JSON, that show up as models")
    return parser


@command
def main(argv: Sequence[str] | None = None) -> None:
    args = _parser().parse_args(argv)
    Range(0, 65535, whole=True).check("--port", args.port)
    if args.assets and not args.assets.is_dir():
        raise ValueError(f"--assets must be a folder, and {args.assets} is not one")
    if not all(map(importlib.util.find_spec, ("fastapi", "uvicorn"))):
        raise ImportError(
            'the server needs FastAPI and uvicorn: in the project folder, pip install ".[serve]"'
        )
    # NumPy's products here are small, and its idle threads would spin on the cores that TensorFlow needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from decoding.server.app import Status
    from decoding.server.guard import Access
    from decoding.server.listener import listening

    access = Access(args.host, args.api_key or os.environ.get("GPT_KERAS_API_KEY"), args.allow_origin)
    presets = read_presets(args.presets) if args.presets else {}
    status = Status()
    with listening(status, access, args.port) as address:
        notice(f"The page at {address} will say when the model is ready.")
        status.service = service = _load(args, presets, status)
        gc.freeze()  # Otherwise each collection would stall the streams to search TensorFlow's objects.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: service.scheduler.stop())
        print(address, flush=True)
        notice("Ready. Ctrl-C stops the server.")
        service.scheduler.run()


def _load(args: argparse.Namespace, presets: Presets, status: "Status") -> "Service":
    def say(message: str) -> None:
        status.message = message
        notice(f"{message.capitalize()}...")

    say("loading the model")
    flags.load_runtimes(args)
    from decoding.server.service import Service

    model = flags.load_model(args.model, args.quantize)
    return Service(model, args.model, assets=args.assets, presets=presets, say=say)


if __name__ == "__main__":
    main()
