"""Score a model on any text. The perplexity is the last thing printed."""

import functools
from collections.abc import Sequence

from tqdm import tqdm

from gpt_keras_common.commands import Parser, command, load_tensorflow
from training.run.run_settings import CHOICES, Settings

_TOKENS_IN_A_BATCH = 1024


@command
def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser("python -m training.perplexity", __doc__)
    parser.add_model("the model to score")
    parser.add_argument("--data", nargs="+", required=True, metavar="PATH", help="text, or a prepared corpus")
    parser.add_argument(
        "--held_out", action="store_true", help="score only what fine-tuning would validate on"
    )
    parser.add_argument("--context", type=int, help="tokens in a row (default: the model's limit)")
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

    load_tensorflow()
    import gpt_keras
    from data.batches import cut_rows, ordered_batches
    from data.books import list_files
    from data.corpus import open_corpus
    from data.split import split_corpus
    from training.run.out_of_memory import explain_out_of_memory
    from training.run.scoring import Scorer, row_length

    list_files(args.data)  # A wrong path fails here, before the slow load.
    model = gpt_keras.load(args.model, dtype="float32")
    context = row_length(model, args.context, default=model.config.context)
    progress = functools.partial(tqdm, leave=False, disable=None)
    corpus = open_corpus(args.data, model.tokenizer, functools.partial(progress, desc="reading", unit="file"))
    spans = split_corpus(corpus).validation if args.held_out else [(0, len(corpus.tokens))]
    every_row = cut_rows(corpus, spans, context, args.layout)
    rows = every_row.thinned(args.max_tokens) if args.max_tokens else every_row
    batches = ordered_batches(rows, min(len(rows), max(1, _TOKENS_IN_A_BATCH // rows.context)))
    with explain_out_of_memory("lower --context"):
        perplexity = Scorer(model).perplexity(progress(batches, desc="scoring", unit="batch"))
    print(f"{rows.token_count:,} of {every_row.token_count:,} tokens, in rows of {rows.context}")
    print(f"perplexity {perplexity:.2f}")


if __name__ == "__main__":
    main()
