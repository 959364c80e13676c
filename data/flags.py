"""The flags that say how raw text is read, for every command that reads some."""

import argparse

UNWRAP_MODES = ("auto", "always", "never")
DATA_HELP = "text, web pages, EPUB, Word, tables, JSON and conversations, as files or in folders and archives"


def add_reading_flags(parser: argparse._ActionsContainer, only_if_given: bool = False) -> None:
    """With `only_if_given`, a flag that was not typed is left out of the parsed arguments."""
    parser.add_argument(
        "--unwrap",
        choices=UNWRAP_MODES,
        help="rejoin lines that were broken at a margin; auto does so only in wrapped prose (default: auto)",
        default=argparse.SUPPRESS if only_if_given else "auto",
    )
    parser.add_argument(
        "--text_column",
        metavar="COLUMN",
        help="a table's column or a record's field, by name or by number from 1 (default: found)",
        default=argparse.SUPPRESS if only_if_given else None,
    )
