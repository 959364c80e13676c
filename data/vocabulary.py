"""Learn a lossless SentencePiece vocabulary for a model trained from nothing."""

import io
import random
import re
import warnings
from collections import Counter
from collections.abc import Iterable

import sentencepiece

from data.books import Book
from gpt_keras.tokenizers import SentencePieceTokenizer

_SAMPLED_LINES = 100_000
_LINE = re.compile(r".{1,1000}")  # The trainer drops over-long lines, so they are cut up first.
_RESERVED_PIECES = 258  # one for each byte, the unknown piece and the end


def train_vocabulary(books: Iterable[Book], size: int) -> SentencePieceTokenizer:
    """A byte-pair vocabulary of `size` pieces, or with a warning as many as the text has to offer."""
    lines = _sample_lines(books)
    # Every character that is kept takes a piece. Those left out are still spelled in bytes.
    alphabet = {character for line in lines for character in line}
    room = (size - _RESERVED_PIECES) * 9 // 10
    if len(alphabet) > room:
        lines = _keep_commonest(lines, room)
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        # A space needs a piece even if the text has none: spelled in bytes, it would come back as U+2581.
        sentence_iterator=iter([*lines, "a b"]),
        model_writer=model,
        model_type="bpe",
        vocab_size=size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        byte_fallback=True,
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        unk_id=0,
        eos_id=1,
        bos_id=-1,
        num_threads=1,  # It is stored in the model, whose bytes must be the same on every worker.
        minloglevel=2,
    )
    tokenizer = SentencePieceTokenizer(model.getvalue())
    if tokenizer.vocab_size < size:
        message = f"the text is too small for a vocabulary of {size:,}: reduced to {tokenizer.vocab_size:,}"
        warnings.warn(message, stacklevel=2)
    return tokenizer


def _sample_lines(books: Iterable[Book]) -> list[str]:
    """A uniform sample, the same each time, by reservoir sampling: memory does not grow with the text."""
    generator = random.Random(0)
    sample: list[str] = []
    texts = (text for book in books for text in book.texts)
    lines = (match[0] for text in texts for match in _LINE.finditer(text))
    for seen, line in enumerate(lines):
        if seen < _SAMPLED_LINES:
            sample.append(line)
        elif (place := generator.randrange(seen + 1)) < _SAMPLED_LINES:
            sample[place] = line
    return sample


def _keep_commonest(lines: list[str], count: int) -> list[str]:
    rare = Counter("".join(lines)).most_common()[count:]
    as_spaces = {ord(character): " " for character, _ in rare}
    return [line.translate(as_spaces) for line in lines]
