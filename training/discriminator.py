"""Train a discriminator head on labelled texts, to steer with `decoding.generate -D`."""

import shlex
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gpt_keras_common.commands import Parser, command, load_tensorflow

if TYPE_CHECKING:
    from data.tables import Labelled

MAX_TOKENS = 128


def _parser() -> Parser:
    parser = Parser("training.discriminator", __doc__)
    add = parser.add_argument
    add(
        "--data",
        nargs="+",
        required=True,
        metavar="FILE",
        help="a table, or a file a class: PATH or CLASS=PATH",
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
    load_tensorflow()
    import numpy as np

    import gpt_keras
    from data import tables
    from gpt_keras.adapters import Head
    from gpt_keras_common.files import check_new
    from training.fitting import logistic
    from training.fitting.features import mean_hidden

    check_new(args.out, ".keras")
    train = tables.read_labelled(args.data, args.text_column, args.label_column)
    valid = tables.read_labelled(args.valid, args.text_column, args.label_column) if args.valid else None
    classes = _classes(train, valid, args.classes)
    model = gpt_keras.load(args.model)
    limit = min(MAX_TOKENS, model.config.context - 1)

    def encode(name: str, table: "Labelled") -> tuple[np.ndarray, np.ndarray]:
        labels = np.array([classes.index(label) for label in table.labels])
        rows = np.arange(len(labels))
        if len(rows) > args.max_rows:
            rows = rows[logistic.held_out(labels, args.max_rows / len(rows), args.seed)]
        ids = model.tokenizer.encode_batch([tables.undo_treebank(table.texts[row]) for row in rows])
        where = f" ({', '.join(table.skipped[:5])}{', ...' * (len(table.skipped) > 5)})" * bool(table.skipped)
        print(
            f"{name}: {len(rows):,} of {len(labels):,} rows used, {len(table.skipped):,} skipped{where}, "
            f"{sum(len(text) > limit for text in ids):,} cut to {limit} tokens"
        )
        return mean_hidden(model, [text[:limit] for text in ids]), labels[rows]

    x, y = encode("data", train)
    if valid:
        x_valid, y_valid = encode("valid", valid)
    else:
        out = logistic.held_out(y, 0.1, args.seed)
        x, y, x_valid, y_valid = x[~out], y[~out], x[out], y[out]
    head = Head.for_model(model, classes=classes, width=model.config.width)
    head.set_weights(logistic.fit(x, y, args.seed))
    head.write(args.out)

    right = np.argmax(head(x_valid), 1) == y_valid
    print("held-out accuracy")
    for number, name in enumerate(classes):
        hits = right[y_valid == number]
        print(f"{number:>3} {name:<20} {f'{hits.mean():.1%}' if len(hits) else '-':>6} of {len(hits):,}")
    print(f"    {'all':<20} {right.mean():>6.1%} of {len(right):,}")
    flags = ["--model", args.model, "-D", args.out, f"--class_label={classes[-1]}"]
    print(f"steer with: python -m decoding.generate {shlex.join(flags)}")


def _classes(train: "Labelled", valid: "Labelled | None", order: Sequence[str] | None) -> list[str]:
    from data.tables import MAX_CLASSES, class_name

    counts = Counter(train.labels)
    if not 2 <= len(counts) <= MAX_CLASSES:
        raise ValueError(f"the data has {len(counts):,} classes; a head needs 2 to {MAX_CLASSES}")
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
