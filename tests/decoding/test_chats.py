"""What the model reads of a conversation, and how long its reply may be."""

import pytest

from decoding import About, Scorer, generate_samples, generate_text, stream_text
from decoding.engine.job import Job
from decoding.engine.openings import chat_settings, open_all
from decoding.engine.row import Row
from decoding.settings import Settings
from tests.decoding.test_guarantees import has

TEMPLATE = (
    "{% for m in messages %}<|in|>{{ m.role[0] }}{{ m.content }}<|out|>{% endfor %}"
    "{% if add_generation_prompt %}<|in|>a{{ mood }}{% endif %}"
)
SYSTEM = {"role": "system", "content": "The moon"}

pytestmark = pytest.mark.filterwarnings("ignore:.*too long for the model's context")


@pytest.fixture(scope="module")
def model(tiny_tokenizer):
    import keras

    import gpt_keras

    tokenizer = tiny_tokenizer.with_tokens(["<|in|>", "<|out|>"]).with_chat_template(TEMPLATE)
    keras.utils.set_random_seed(0)
    config = gpt_keras.Config(vocab_size=tokenizer.vocab_size, context=128, width=16, layers=1, heads=2)
    return gpt_keras.Transformer(config, tokenizer, stddev=0.25)


def user(content):
    return {"role": "user", "content": content}


def row_of(model, messages, steer=(), **options):
    job = Job(model, steer, Settings(chat=True, seed=0, **options))
    return Row(job, open_all(job, [""], messages)[0])


def read(model, row, memory=0):
    return model.tokenizer.decode(row.in_view(memory))


def test_a_reply_runs_to_the_end_of_its_turn_or_else_of_the_context(model):
    given, out = len(model.tokenizer.encode_chat([user("A")])), model.tokenizer.id_of("<|out|>")

    def reply(ends_after, **options):
        def end(ids, logits):
            logits[list(model.tokenizer.end_ids)] = -100
            logits[out] = 100 if len(ids) == given + ends_after else -100
            return logits

        (sample,) = generate_samples(model, "A", chat=True, logits_processor=end, **options)
        return len(sample.token_ids), sample.finish_reason

    assert reply(70) == (70, "end") and reply(70, length=9) == (9, "length")
    assert reply(999) == reply(999, length=4096) == (129 - given, "length")


def test_the_system_message_stays_and_the_oldest_turns_go(model):
    turns = [{"role": ("user", "assistant")[n % 2], "content": f"{n}" + " war" * 20} for n in range(9)]
    row, laid_out = row_of(model, [SYSTEM, *turns]), model.tokenizer.encode_chat
    assert row.ids == laid_out([SYSTEM, *turns[6:]])
    assert row.opening.left_out == sum(len(f"<|in|>u{turn['content']}<|out|>") for turn in turns[:6])
    with pytest.warns(UserWarning, match=f"oldest {row.opening.left_out} characters"):
        generate_text(model, messages=[SYSTEM, *turns], length=32)


def test_a_turn_that_is_too_long_loses_its_beginning_and_not_the_system_message(model):
    row = row_of(model, [SYSTEM, user(" war" * 200 + " star")])
    assert read(model, row).startswith("<|in|>sThe moon<|out|> war") and len(row.ids) == 97
    assert read(model, row).endswith(" star<|out|><|in|>a")
    assert len(read(model, row)) + row.opening.left_out == len(row.opening.prompt)
    with pytest.raises(ValueError, match="the system message is 10. tokens long"):
        row_of(model, [{"role": "system", "content": " war" * 100}, user("A")])


def test_only_the_end_of_a_huge_conversation_is_tokenized(model, monkeypatch):
    sizes, encode = [], type(model.tokenizer).encode_chat

    def counting(tokenizer, messages):
        sizes.append(len(str(messages)))
        return encode(tokenizer, messages)

    monkeypatch.setattr(type(model.tokenizer), "encode_chat", counting)
    row = row_of(model, [SYSTEM, user([{"type": "text", "text": " war" * 200_000 + " star"}])])
    assert read(model, row).endswith(" war star<|out|><|in|>a") and max(sizes) < 3000
    assert 799_000 < row.opening.left_out < 800_000


def test_the_template_gets_its_variables(model):
    assert read(model, row_of(model, [user("A")], chat_template_kwargs={"mood": " calm"})).endswith("a calm")


@pytest.mark.parametrize("system", [[], [SYSTEM]])
def test_a_description_is_part_of_the_system_turn(model, system):
    row = row_of(model, [*system, user("A")], About("war"))
    assert row.ids == model.tokenizer.encode_chat([*system, user("A")])
    for memory, preface in enumerate(row.job.guides[0].prefaces, start=1):
        content = "The moon\n\n" * len(system) + preface
        assert read(model, row, memory) == f"<|in|>s{content}<|out|><|in|>uA<|out|><|in|>a"


@pytest.mark.parametrize(
    ("stored", "given", "expected"),
    [
        ({"temperature": 0.6, "top_k": 20}, {}, {"temperature": 0.6, "top_k": 20}),
        ({"temperature": 0.6, "top_k": 20}, {"temperature": 1}, {"top_k": 20}),
        ({"temperature": 0.6, "top_k": 20}, {"top_p": 0.5}, {"temperature": 0.6}),
        ({"temperature": 0.6, "top_k": 20}, {"beams": 2}, {}),
        ({"temperature": 0.6}, {"chat": False}, {}),
        ({"greedy": True}, {}, {"greedy": True}),
        ({"greedy": True}, {"search": 4}, {}),
        ({"greedy": True}, {"temperature": 0.5}, {}),
    ],
)
def test_a_checkpoints_sampling_is_a_chats_default(model, stored, given, expected):
    given = {"chat": True} | given
    found = chat_settings(model.tokenizer.with_settings(stored, {}), Settings(**given))
    assert found.as_options() == given | expected


def test_the_library_uses_those_defaults(model, monkeypatch):
    greedy = generate_text(model, "A", chat=True, greedy=True, length=8)
    assert generate_text(model, "A", chat=True, length=8, seed=0) != greedy
    monkeypatch.setattr(model.tokenizer, "sampling", {"top_k": 1})
    assert generate_text(model, "A", chat=True, length=8, seed=0) == greedy


def test_a_scorer_samples_even_where_greedy_is_recommended(model, monkeypatch):
    options = {"steer": Scorer(lambda _, text: len(text)), "chat": True, "length": 8, "seed": 0}
    sampled = generate_text(model, "A", **options)
    monkeypatch.setattr(model.tokenizer, "sampling", {"greedy": True})
    assert generate_text(model, "A", **options) == sampled


def test_a_reply_can_be_searched_and_steered(model):
    options = {"steer": About("war"), "search": 2, "require": "good day", "length": 16, "seed": 0}
    options |= {"messages": [SYSTEM, user("A")], "logit_bias": {model.tokenizer.id_of("<|in|>"): -100}}
    (sample,) = generate_samples(model, **options)
    assert has(sample.text, "good day") and any(sample.pushes)
    assert "".join(stream_text(model, **options)) == sample.text
