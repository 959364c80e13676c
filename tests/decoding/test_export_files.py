"""What an export holds beside its weights, and exports that cannot be written."""

import resource

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import gpt_keras
from data.books import Book
from data.download import SAMPLE
from data.vocabulary import train_vocabulary
from decoding.export import main
from gpt_keras.formats.pretrained import load_tokenizer
from tests.decoding.test_export import ids_only

STORY = SAMPLE.read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def from_scratch(tmp_path_factory):
    """A model with a SentencePiece vocabulary, and the folder that it was exported to."""
    pieces = train_vocabulary([Book("a", [STORY])], 600).with_tokens([" Zoë Ray"])
    config = gpt_keras.Config(vocab_size=pieces.vocab_size, context=64, width=32, layers=2, heads=2)
    model, folder = gpt_keras.Transformer(config, pieces, stddev=0.25), tmp_path_factory.mktemp("export")
    model.save(folder / "x.keras")
    main(["--model", str(folder / "x.keras"), "--out", str(folder / "hf"), "--format", "hf"])
    return model, folder / "hf"


@pytest.fixture(scope="module")
def peer_tokenizer(from_scratch):
    return pytest.importorskip("transformers").AutoTokenizer.from_pretrained(from_scratch[1])


@given(text=st.text() | st.text(" \n\tthe.▁é"))
@example(text=STORY)
@example(text="  Then Zoë Ray paid £5 , <0x41> ▁ 猫\n\n")
def test_transformers_reads_and_writes_text_as_our_own_vocabulary_does(from_scratch, peer_tokenizer, text):
    ids = from_scratch[0].tokenizer.encode(text)
    assert peer_tokenizer.encode(text) == ids and peer_tokenizer.decode(ids) == text


def test_a_pipeline_reads_our_tokens_and_writes_our_likeliest(from_scratch, peer_tokenizer):
    model, folder = from_scratch
    write = pytest.importorskip("transformers").pipeline("text-generation", str(folder), device="cpu")
    [result] = write(
        f"{peer_tokenizer.bos_token}The old", max_new_tokens=1, do_sample=False, return_tensors=True
    )
    prompt = [model.tokenizer.start_id, *model.tokenizer.encode("The old")]
    likeliest = int(model(np.array([prompt]))[0, -1].numpy().argmax())
    assert result["generated_token_ids"] == [*prompt, likeliest]


def test_the_vocabulary_comes_back_from_transformers(from_scratch, peer_tokenizer, tmp_path):
    model, folder = from_scratch
    peer_tokenizer.save_pretrained(tmp_path)
    (tmp_path / "config.json").write_bytes((folder / "config.json").read_bytes())
    back, text = load_tokenizer(tmp_path), "Then Zoë Ray paid £5."
    assert back.encode(text) == model.tokenizer.encode(text) and back.decode(back.encode(text)) == text
    assert back.end_id == back.start_id == model.tokenizer.end_id


@pytest.mark.filterwarnings("ignore:the SavedModel takes token ids only")
@pytest.mark.parametrize("form", ["hf", "saved_model"])
def test_a_full_disk_gets_one_line_and_nothing_is_left(make_model, refusal, tmp_path, form):
    ids_only(make_model(layers=1)).save(tmp_path / "x.keras")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        line = refusal(main, "--model", tmp_path / "x.keras", "--out", tmp_path / "out", "--format", form)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "could not write" in line and "Make room" in line
    assert [path.name for path in tmp_path.iterdir()] == ["x.keras"]
