"""Prompts that end in white space, or in the middle of a word."""

import pytest

from decoding import generate_samples, generate_text, stream_text
from decoding.guarantees.healing import open_prompt
from gpt_keras.formats.pretrained import load_tokenizer


@pytest.mark.parametrize("options", [{"num_samples": 16, "top_p": 1}, {"beams": 2}])
def test_a_last_space_joins_the_first_new_token(tiny_model, options):
    tokenizer = tiny_model.tokenizer
    assert open_prompt(tokenizer, "The war ")[1:3] == (
        [tokenizer.start_id, *tokenizer.encode("The war")],
        " ",
    )
    for sample in generate_samples(tiny_model, "The war ", length=1, seed=0, **options):
        assert sample.prompt + sample.text == "The war" + tokenizer.decode(sample.token_ids)
    assert "".join(stream_text(tiny_model, "The war ", seed=0)) == generate_text(
        tiny_model, "The war ", seed=0
    )


def test_a_cut_word_is_finished_only_when_asked(tiny_model):
    assert not open_prompt(tiny_model.tokenizer, "It was wonderf").held_back
    assert generate_text(tiny_model, "It was wonderf", finish_word=True, length=1, greedy=True) in ("u", "ul")


@pytest.mark.real
def test_real_tokenizers_read_a_prompt_as_in_running_text():
    gpt2, gpt1 = load_tokenizer("gpt2"), load_tokenizer("openai-gpt")
    assert open_prompt(gpt2, "One.\n\n").ids[1:] == gpt2.encode("One.\n\nTwo")[:-1]
    assert open_prompt(gpt2, "One.\n")[1:3] == ([gpt2.start_id, *gpt2.encode("One.\n")], "")
    assert open_prompt(gpt2, "It was extraordin", finish_word=True).held_back == " extraordin"
    assert open_prompt(gpt1, "She went ")[1:3] == ([gpt1.start_id, *gpt1.encode("She went")], " ")
    assert open_prompt(gpt1, "Thank you very mu", finish_word=True).held_back == " mu"
