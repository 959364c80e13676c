"""Score a model on any text. The perplexity is the last thing printed."""

import argparse
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tqdm import tqdm

from data.books import check_paths, reading_bar
from data.corpus_cache import open_corpus
from data.flags import DATA_HELP, add_reading_flags
from data.recipe import Recipe
from gpt_keras_common.commands import Parser, command, load_tensorflow
from training.run.run_folder import RunFolder
from training.run.run_settings import CHOICES, LONGEST_DEFAULT_CONTEXT, Settings

_TOKENS_IN_A_BATCH = 1024


@command
def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser("python -m training.perplexity", __doc__)
    parser.add_model("the model to score")
    parser.add_argument(
        "--data", nargs="+", required=True, metavar="PATH", help=f"{DATA_HELP}; or a prepared corpus"
    )
    add_reading_flags(parser, only_if_given=True)
    parser.add_argument(
        "--held_out", action="store_true", help="score only what fine-tuning would validate on"
    )
    parser.add_argument(
        "--context",
        type=int,
        help=f"tokens in a row (default: {LONGEST_DEFAULT_CONTEXT}, or the model's limit if lower)",
    )
    parser.add_argument(
        "--layout", choices=CHOICES["layout"], default=Settings.layout, help="as in fine-tuning"
    )
    parser.add_argument(
        "--max_tokens",
        type=int,
        default=50_000,
        help="score about this many, evenly spread; 0 for all (default: %(default)s)",
    )
    args = parser.parse_args(argv)
    if args.context is not None and args.context < 1:
        parser.error(f"context must be at least 1, got {args.context}")
    if args.max_tokens < 0:
        parser.error(f"max_tokens must be at least 0, got {args.max_tokens}")
    check_paths(args.data)
    recipe = _recipe(args)

    load_tensorflow()
    import gpt_keras
    from data.batches import cut_rows, ordered_batches
    from training.run.out_of_memory import explain_out_of_memory
    from training.run.scoring import Scorer, row_length

    model = gpt_keras.load(args.model, dtype="float32")
    context = row_length(model, args.context, default=LONGEST_DEFAULT_CONTEXT)
    corpus = open_corpus(args.data, model.tokenizer, reading_bar, recipe)
    spans = recipe.split(corpus).validation if args.held_out else [(0, len(corpus.tokens))]
    every_row = cut_rows(corpus, spans, context, args.layout)
    rows = every_row.thinned(args.max_tokens) if args.max_tokens else every_row
    if args.layout == "paragraphs" or corpus.conversations:
        rows = rows.grouped_by_length()
    batch_size = max(1, _TOKENS_IN_A_BATCH // rows.context)
    batches = ordered_batches(rows, min(len(rows), batch_size))
    with explain_out_of_memory("lower --context"):
        perplexity = Scorer(model).perplexity(
            tqdm(batches, "scoring", unit="batch", leave=False, disable=None)
        )
    print(f"{rows.token_count:,} of {every_row.token_count:,} tokens, in rows of {rows.context}")
    print(f"perplexity {perplexity:.2f}")


def _recipe(args: argparse.Namespace) -> Recipe:
    """What a run held out of its own data is found by that run's recipe, so none of it was trained on."""
    given = {name: getattr(args, name) for name in ("unwrap", "text_column") if name in args}
    if args.held_out and not given:
        model = Path(args.model).expanduser()
        with suppress(OSError, ValueError):  # The model is no run's.
            settings = RunFolder(model.parent if model.is_file() else model).read_settings()
            if settings.data == tuple(str(Path(path).expanduser().resolve()) for path in args.data):
                return settings.recipe
    return Recipe(**given)


if __name__ == "__main__":
    main()
