"""The flags that say how raw text is read, for every command that reads some."""

import argparse
from typing import Any

UNWRAP_MODES = ("auto", "always", "never")
DATA_HELP = "text, web pages, EPUB books, tables and JSON Lines, as files or in folders and archives"


def add_reading_flags(parser: argparse._ActionsContainer, **options: Any) -> None:
    """`options` go to both flags, as a `default` does that tells a flag which was not given."""
    parser.add_argument(
        "--unwrap",
        choices=UNWRAP_MODES,
        help="rejoin lines that were broken at a margin; auto does so only in wrapped prose (default: auto)",
        **{"default": "auto"} | options,
    )
    parser.add_argument(
        "--text_column",
        metavar="COLUMN",
        help="a table's column or a record's field, by name or by number from 1 (default: found)",
        **options,
    )
