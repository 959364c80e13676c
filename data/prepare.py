"""Clean and tokenize books into a corpus that later runs reuse."""

from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from gpt_keras_common.commands import Parser, command, load_tensorflow


@command
def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser("python -m data.prepare", __doc__)
    parser.add_argument(
        "paths", nargs="*", metavar="PATH", help="text or JSON Lines files, folders, .gz, .zip"
    )
    parser.add_argument(
        "--books", nargs="+", type=int, default=[], metavar="N", help="Gutenberg book numbers"
    )
    parser.add_model("the model whose tokenizer to use")
    result = parser.add_mutually_exclusive_group(required=True)
    result.add_argument("--out", type=Path, metavar="DIR", help="a new folder for the corpus")
    result.add_argument("--show", action="store_true", help="print the cleaned text instead")
    args = parser.parse_args(argv)
    if not args.paths and not args.books:
        parser.error("give the files or folders to read, or --books")

    load_tensorflow()
    from data.books import list_files, read_books
    from data.corpus import read_corpus, write_corpus
    from data.download import download_books
    from gpt_keras.formats.pretrained import load_tokenizer

    files = list_files(args.paths) + download_books(args.books)
    if args.show:
        for book in read_books(files):
            print(*book.texts, sep="\n\n", end="\n\n")
        return
    tokenizer, out = load_tokenizer(args.model), args.out.expanduser()
    with tqdm(files, "reading", unit="file", leave=False, disable=None) as bar:
        write_corpus(read_books(bar), tokenizer, out)
    corpus = read_corpus(out, tokenizer)
    sizes = {"books": len(corpus.books), "paragraphs": len(corpus.paragraphs), "tokens": len(corpus.tokens)}
    print(f"{out}:", ", ".join(f"{size:,} {name}" for name, size in sizes.items()))


if __name__ == "__main__":
    main()
