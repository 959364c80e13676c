"""Clean and tokenize books into a corpus that later runs reuse."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from data.books import Book, list_files, read_books, reading_bar
from data.conversations import Conversation
from data.corpus import read_corpus, write_corpus
from data.download import download_books
from data.flags import DATA_HELP, add_reading_flags
from gpt_keras_common.commands import Parser, command, load_tensorflow
from gpt_keras_common.files import check_new

if TYPE_CHECKING:
    from gpt_keras.tokenizers import Tokenizer


@command
def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser("python -m data.prepare", __doc__)
    parser.add_argument("paths", nargs="*", metavar="PATH", help=DATA_HELP)
    parser.add_argument(
        "--books", nargs="+", type=int, default=[], metavar="N", help="Gutenberg book numbers"
    )
    add_reading_flags(parser)
    parser.add_model("the model whose tokenizer and chat template to use")
    result = parser.add_mutually_exclusive_group(required=True)
    result.add_argument("--out", type=Path, metavar="DIR", help="a new or empty folder for the corpus")
    result.add_argument(
        "--show",
        action="store_true",
        help="print the cleaned text instead, with what is learned of a conversation in ⟦ ⟧",
    )
    args = parser.parse_args(argv)
    if not args.paths and not args.books:
        parser.error("give the files or folders to read, or --books")
    if args.out:
        check_new(args.out.expanduser())

    files = list_files(args.paths) + download_books(args.books)
    if args.show:
        tokenizer = functools.cache(lambda: _tokenizer(args.model))  # Slow, and plain text does without.
        for book in read_books(files, args.unwrap, args.text_column):
            marked = [_marked(conversation, tokenizer()) for conversation in book.conversations]
            print(*(marked or book.texts), sep="\n\n", end="\n\n")
    else:
        _write(
            read_books(files, args.unwrap, args.text_column, reading_bar), args.model, args.out.expanduser()
        )


def _tokenizer(model: str) -> "Tokenizer":
    load_tensorflow()
    from gpt_keras.formats.pretrained import load_tokenizer

    return load_tokenizer(model)


def _marked(conversation: Conversation, tokenizer: "Tokenizer") -> str:
    shown = b""
    tokens = zip(*conversation.encode(tokenizer), strict=True)
    for is_learned, stretch in itertools.groupby(tokens, lambda pair: pair[1]):
        spelled = b"".join(tokenizer.spell(token, None) for token, _ in stretch)
        shown += "⟦".encode() + spelled + "⟧".encode() if is_learned else spelled
    return shown.decode(errors="replace").rstrip("\n")


def _write(books: Iterable[Book], model: str, out: Path) -> None:
    tokenizer = _tokenizer(model)
    write_corpus(books, tokenizer, out)
    corpus = read_corpus(out, tokenizer)
    contents = f"{len(corpus.books):,} books, {len(corpus.paragraphs) - corpus.conversations:,} paragraphs"
    if corpus.conversations:
        contents += f", {corpus.conversations:,} conversations"
    print(f"{out}: {contents}, {len(corpus.tokens):,} tokens")


if __name__ == "__main__":
    main()
