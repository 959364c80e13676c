"""Train a discriminator head on labelled texts, to steer with `decoding.generate -D`."""

import argparse
import shlex
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from data.tables import Labelled, read_labelled, undo_treebank
from gpt_keras_common.commands import Parser, command, load_tensorflow
from gpt_keras_common.files import check_new
from gpt_keras_common.tables.columns import MAX_CLASSES
from gpt_keras_common.text import class_name, first_few

if TYPE_CHECKING:
    from gpt_keras import Transformer

MAX_TOKENS = 128
_HELD_OUT_SHARE = 0.1


def _parser() -> Parser:
    parser = Parser("training.discriminator", __doc__)
    add = parser.add_argument
    add(
        "--data",
        nargs="+",
        required=True,
        metavar="FILE",
        help="a table, or a file or a folder for each class: PATH or CLASS=PATH",
    )
    add("--out", required=True, metavar="FILE", help="the new head's .keras file")
    parser.add_model("the model that the head will steer")
    add("--valid", nargs="+", metavar="FILE", help="held-out texts (default: a tenth of --data)")
    add("--classes", nargs="+", metavar="NAME", help="the order that numbers the classes (default: sorted)")
    add("--text_column", help="by name, or by number from 1 (default: found)")
    add("--label_column", help="by name, or by number from 1 (default: found)")
    add(
        "--max_rows", type=int, default=50_000, help="use a random sample of this many (default: %(default)s)"
    )
    add("--seed", type=int, default=0, help="decides the sample and the split (default: %(default)s)")
    return parser


@command
def main(argv: Sequence[str] | None = None) -> None:
    parser = _parser()
    args = parser.parse_args(argv)
    if args.max_rows < 4 or args.seed < 0:
        parser.error(f"max_rows must be 4 or more and seed 0 or more, got {args.max_rows} and {args.seed}")
    check_new(args.out, ".keras")
    train = read_labelled(args.data, args.text_column, args.label_column)
    valid = read_labelled(args.valid, args.text_column, args.label_column) if args.valid else None
    classes = _classes(train, valid, args.classes)

    load_tensorflow()
    import gpt_keras
    from gpt_keras.adapters import Head
    from training.fitting import logistic

    model = gpt_keras.load(args.model)
    features_ND, labels_N = _features("data", train, classes, model, args)
    if valid:
        valid_features_ND, valid_labels_N = _features("valid", valid, classes, model, args)
    else:
        is_held_N = logistic.held_out(labels_N, _HELD_OUT_SHARE, args.seed)
        valid_features_ND, valid_labels_N = features_ND[is_held_N], labels_N[is_held_N]
        features_ND, labels_N = features_ND[~is_held_N], labels_N[~is_held_N]
    head = Head.for_model(model, classes=classes, width=model.config.width)
    head.set_weights(logistic.fit(features_ND, labels_N, args.seed))
    head.write(args.out)

    _print_accuracy(classes, np.argmax(head(valid_features_ND), 1), valid_labels_N)
    flags = ["--model", args.model, "-D", args.out, f"--class_label={classes[-1]}"]
    print(f"steer with: python -m decoding.generate {shlex.join(flags)}")


def _features(
    name: str, labelled: Labelled, classes: list[str], model: "Transformer", args: argparse.Namespace
) -> tuple[np.ndarray, np.ndarray]:
    """The mean hidden state and the class number of each row that is used. It prints which those are."""
    from training.fitting import logistic
    from training.fitting.features import mean_hidden

    labels_N = np.array([classes.index(label) for label in labelled.labels])
    rows = np.arange(len(labels_N))
    if len(rows) > args.max_rows:
        rows = rows[logistic.held_out(labels_N, args.max_rows / len(rows), args.seed)]
    texts = model.tokenizer.encode_batch([undo_treebank(labelled.texts[row]) for row in rows])
    limit = min(MAX_TOKENS, model.config.context - 1)
    cut = sum(len(ids) > limit for ids in texts)
    skipped = f"{len(labelled.skipped):,} skipped"
    if labelled.skipped:
        skipped += f" ({first_few(labelled.skipped)})"
    print(*labelled.choices, sep="\n")
    print(f"{name}: {len(rows):,} of {len(labels_N):,} rows used, {skipped}, {cut:,} cut to {limit} tokens")
    return mean_hidden(model, [ids[:limit] for ids in texts]), labels_N[rows]


def _print_accuracy(classes: list[str], predicted_N: np.ndarray, labels_N: np.ndarray) -> None:
    is_right_N = predicted_N == labels_N
    print("held-out accuracy")
    for number, name in enumerate(classes):
        in_class = is_right_N[labels_N == number]
        accuracy = f"{in_class.mean():.1%}" if len(in_class) else "-"
        print(f"{number:>3} {name:<20} {accuracy:>6} of {len(in_class):,}")
    print(f"    {'all':<20} {is_right_N.mean():>6.1%} of {len(is_right_N):,}")


def _classes(train: Labelled, valid: Labelled | None, order: Sequence[str] | None) -> list[str]:
    counts = Counter(train.labels)
    if not 2 <= len(counts) <= MAX_CLASSES:
        how = train.choices[0]
        raise ValueError(f"the data has {len(counts):,} classes; a head needs 2 to {MAX_CLASSES} ({how})")
    if rare := [name for name, count in counts.items() if count < 2]:
        raise ValueError(f"the class {rare[0]!r} has one row only; correct its label or add rows")
    if valid and (unknown := set(valid.labels) - set(counts)):
        raise ValueError(f"--valid has the class {min(unknown)!r}, which --data lacks")
    classes = [class_name(name) for name in order] if order else sorted(counts)
    if sorted(classes) != sorted(counts):
        raise ValueError(f"--classes must list each of these once: {' '.join(sorted(counts))}")
    return classes


if __name__ == "__main__":
    main()
