import pytest

from data.books import Book
from data.download import SAMPLE
from data.vocabulary import train_vocabulary

STORY = SAMPLE.read_text(encoding="utf-8")
AWKWARD = "  One\n\nTwo  three\tﬁ 🐉"


@pytest.mark.parametrize(
    "text",
    [
        STORY,
        STORY.replace("\n", " "),
        STORY + "".join(map(chr, range(0x4E00, 0x5200))),
        STORY.replace(" ", "") * 9,
    ],
    ids=["prose", "one long line", "more characters than pieces", "no spaces"],
)
def test_is_lossless_and_repeatable(text):
    tokenizer = train_vocabulary([Book("a", [text])], 500)
    assert tokenizer.vocab_size == 500
    assert tokenizer.decode(tokenizer.encode(AWKWARD + text)) == AWKWARD + text
    assert len(tokenizer.encode(STORY)) < 0.75 * len(STORY)
    assert train_vocabulary([Book("a", [text])], 500).fingerprint == tokenizer.fingerprint


def test_too_large_a_vocabulary_is_reduced_and_reported():
    with pytest.warns(UserWarning, match="50,000: reduced to") as caught:
        tokenizer = train_vocabulary([Book("a", ["A very small text."])], 50_000)
    assert str(caught[0].message).endswith(f"reduced to {tokenizer.vocab_size}")
