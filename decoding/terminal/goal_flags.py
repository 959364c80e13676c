"""The flags that say what to steer toward, and the goals that they stand for."""

import argparse
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from decoding.options import CLASSIC
from decoding.settings import check_weight
from decoding.validation import check_unicode
from gpt_keras_common.commands import Parser

if TYPE_CHECKING:
    from decoding.steering.goal import Goal

_NO_CLASS = "-1"  # As in the PPLM authors' script.


class _InsteadOf(argparse.Action):
    """Gives the latest --about or --tone its opposite."""

    def __call__(self, parser: Any, namespace: Any, value: Any, option_string: str | None = None) -> None:
        if not namespace.descriptions or namespace.descriptions[-1][-1] is not None:
            parser.error("each --instead_of must follow an --about or --tone of its own")
        kind, text, _ = namespace.descriptions[-1]
        namespace.descriptions = [*namespace.descriptions[:-1], (kind, text, value)]


def add_goals(parser: Parser, controls: bool = True) -> None:
    group = parser.add_argument_group("steering", "Each may be repeated. A negative weight steers away.")

    def add(*names: str, **options: Any) -> None:
        options.setdefault("action", "append")
        group.add_argument(*names, default=[], **options)

    for kind, meaning in {"about": "a subject, in plain words", "tone": "a tone, in plain words"}.items():
        add(
            f"--{kind}",
            dest="descriptions",
            type=lambda text, kind=kind: (kind, text, None),
            metavar="TEXT[:WEIGHT]",
            help=meaning,
        )
    add(
        "--instead_of",
        action=_InsteadOf,
        dest="descriptions",
        metavar="TEXT",
        help="the opposite of the --about or --tone before it",
    )
    add("-B", "--bag_of_words", metavar="BAG[:WEIGHT]", help="a shipped word list or a file; ; joins several")
    add("-D", "--discrim", metavar="HEAD[:WEIGHT]", help="sentiment, clickbait or a head's file")
    add("--class_label", metavar="CLASS", help="by name or number, one for each -D")
    parser.set_defaults(control=[])
    if controls:
        add(
            "--control",
            metavar="CONTROL[:WEIGHT]",
            help="positive, negative, space or a learned control's file",
        )


def steers(args: argparse.Namespace) -> bool:
    return bool(args.descriptions or args.bag_of_words or args.discrim or args.control)


def check_goals(parser: Parser, args: argparse.Namespace) -> None:
    """Also fills in the classes that may be left out."""
    for kind, text, opposite in args.descriptions:
        check_unicode(f"--{kind}", text)
        check_unicode("--instead_of", opposite or "")
    is_classic = any(getattr(args, name, None) is not None for name in CLASSIC)
    heads = [weighted(head)[0].lower() for head in args.discrim]
    labels = args.class_label or [None] * len(heads)
    filled = [class_for(head, label, is_classic) for head, label in zip(heads, labels, strict=False)]
    if len(labels) != len(heads) or None in filled:
        parser.error("each -D needs one --class_label, such as: -D sentiment --class_label very_positive")
    args.class_label = filled


def class_for(head: str, label: str | None, is_classic: bool = False) -> str | None:
    """The class that was given or, where only one can be meant, that one. The published PPLM has its own."""
    if label not in (None, _NO_CLASS):
        return label
    if head == "clickbait":
        return "clickbait"
    return "very_negative" if head == "sentiment" and is_classic else None


def goals(args: argparse.Namespace) -> "list[Goal]":
    import decoding

    found: list[Goal] = []
    for kind, text, opposite in args.descriptions:
        describe = decoding.About if kind == "about" else decoding.Tone
        found.append(describe(*weighted_description(text), instead_of=opposite))
    found += [decoding.Topic(name, weight) for name, weight in weighted_names(args.bag_of_words)]
    for head, label in zip(args.discrim, args.class_label, strict=True):
        name, weight = weighted(head)
        found.append(decoding.Classifier(name, label, weight))
    return found + [decoding.Control(name, weight) for name, weight in weighted_names(args.control)]


def weighted_names(given: Sequence[str]) -> list[tuple[str, float]]:
    """From flags such as "space;military:-0.5"."""
    named: list[tuple[str, float]] = []
    for flag in given:
        parts = [flag] if os.path.isfile(flag) else [part.strip() for part in flag.split(";") if part.strip()]
        named += map(weighted, parts or [flag])
    return named


def weighted(text: str) -> tuple[str, float]:
    """As `split_weight`, but a file's name may have a colon of its own."""
    return (text, 1.0) if os.path.isfile(text) else split_weight(text)


def split_weight(text: str) -> tuple[str, float]:
    """A name and the weight after its last colon, or 1."""
    name, _, suffix = text.rpartition(":")
    try:
        weight = float(suffix)
    except ValueError:
        return text, 1.0
    return (name, check_weight(weight)) if name else (text, 1.0)


def weighted_description(text: str) -> tuple[str, float]:
    """As `split_weight`, but "the 3:10 to Yuma", "John 3:16" and "Space: 1999" are plain words."""
    before, _, after = text.rpartition(":")
    is_time_or_verse = before[-1:].isdigit() and after.isdigit() and len(after) == 2
    return (text, 1.0) if is_time_or_verse or after[:1].isspace() else split_weight(text)
