import re

import numpy as np
import pytest
import tensorflow as tf

import gpt_keras
from decoding import About, Classifier, Control, Tone, Topic, generate_samples, generate_text, stream_text
from decoding.engine.batch import Batch
from decoding.engine.job import Job
from decoding.engine.openings import open_all
from decoding.engine.row import Row
from decoding.settings import Settings
from decoding.steering import descriptions, tones
from gpt_keras.adapters import ValueShift
from gpt_keras.backends.pages import PagePool
from gpt_keras.quantized_model import passes_of
from tests.decoding.pushes import pushes_along, token_of
from training import control as control_command

PROMPTS = ["The potato", "A soldier saw the moon", "She said", ""]
WAR, MOON = About("the army"), About("the moon")
MARKERS = ["<|im_start|>", "<|im_end|>"]
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
RARE = slice(100, 140)
# Model-written, and without the words of "a storm at sea".
SEA_WORDS = re.compile(
    r"\b(?:ocean|wave|wind|ship|boat|sail|sailor|vessel|coast|coastal|shore|beach|island|water|rain|"
    r"hurricane|weather|thunder|lightning|tide|flood|crew|captain|harbou?r|cloud|gust|tropical)s?\b",
    re.IGNORECASE,
)


@pytest.fixture(scope="module")
def deaf_model(make_model):
    """Only the `RARE` tokens depend on the text, so no description has evidence for any other."""
    model = make_model(layers=1, tied_output=False)
    is_live_D = np.arange(model.config.width) > 1
    model.ln_f.set_weights([is_live_D, ~is_live_D])
    rows_VD = np.zeros(model.output_matrix.shape, np.float32)
    rows_VD[:, 0] = np.random.default_rng(0).normal(size=len(rows_VD))
    rows_VD[RARE, 1], rows_VD[RARE, 2:] = -6, model.output_matrix.numpy()[RARE, 2:]
    model.output_matrix.assign(rows_VD)
    return model


@pytest.fixture(scope="module")
def chat_model(make_model):
    model = make_model(layers=1, context=256).with_tokens(MARKERS)
    model._carry(model.tokenizer.with_chat_template(TEMPLATE))
    return model


def written(model, steer=(), prompts=PROMPTS, **options):
    options = {"length": 12, "seed": 0, "batch_size": 4} | options
    return list(generate_samples(model, prompts, steer=steer, **options))


def ids_of(samples):
    return [sample.token_ids for sample in samples]


def contrast(model, samples, subject):
    """The mean of log q − log r over the samples' tokens, from plain passes of the model."""
    encode, means = model.tokenizer.encode, []
    for words in (subject, "something"):
        preface = encode(f"The following text is about {words}.\n\n")
        ids, is_new = np.zeros((len(samples), 64), np.int32), np.zeros((len(samples), 64), bool)
        for row, sample in enumerate(samples):
            text = [model.tokenizer.start_id, *preface, *encode(sample.prompt), *sample.token_ids]
            ids[row, : len(text)], is_new[row, len(text) - len(sample.token_ids) : len(text)] = text, True
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(ids[:, 1:], model(ids[:, :-1]))
        means.append(-losses.numpy()[is_new[:, 1:]].mean())
    return means[0] - means[1]


def test_weight_and_strength_order_the_effect(tiny_model):
    def effect(weight, strength):
        samples = written(tiny_model, About("the army", weight), strength=strength)
        return contrast(tiny_model, samples, "the army")

    assert effect(-1, 1) < effect(1, 0) < effect(1, 0.15) < effect(1, 1)


def test_weight_and_strength_multiply(tiny_model):
    halved = ids_of(written(tiny_model, About("the army", 0.5)))
    assert halved == ids_of(written(tiny_model, WAR, strength=0.5)) != ids_of(written(tiny_model, WAR))


def test_no_strength_or_weight_is_unsteered(tiny_model):
    past_the_window = {"prompts": PROMPTS[:1], "length": 80}
    plain = ids_of(written(tiny_model, **past_the_window))
    assert ids_of(written(tiny_model, WAR, strength=0, **past_the_window)) == plain
    assert ids_of(written(tiny_model, About("the army", 0), **past_the_window)) == plain


@pytest.mark.parametrize("weight", [1, 2, 5, -1])
@pytest.mark.parametrize("kind", [About, Tone])
def test_tokens_without_evidence_keep_their_odds(deaf_model, kind, weight):
    goal = kind("the army", weight, instead_of="a day")
    pushes_TV = pushes_along(deaf_model, goal, "A soldier saw the moon", " in the village, and then a night")
    assert np.abs(pushes_TV[:, RARE]).max() > 0.1
    assert np.abs(np.delete(pushes_TV, RARE, axis=1)).max() < 0.01


def test_a_described_text_can_quote_its_prompt(deaf_model):
    title = " The potato and the army went to war"
    ids = deaf_model.tokenizer.encode(title)
    pushes_TV = pushes_along(deaf_model, MOON, f"She said{title}. She said", title)
    assert len(ids) > 6 and np.abs(pushes_TV[np.arange(len(ids)), ids]).max() < 0.01


def test_a_negative_tone_is_its_opposite(tiny_model):
    against = written(tiny_model, Tone("xq", -1, instead_of="zj"))
    assert ids_of(against) == ids_of(written(tiny_model, Tone("zj", instead_of="xq")))
    assert ids_of(against) != ids_of(written(tiny_model, Tone("xq", instead_of="zj")))


def test_a_new_description_compiles_nothing(tiny_model, programs_of):
    first = written(tiny_model, WAR)
    programs = programs_of(tiny_model)
    for goal in (
        About("a star and a planet in orbit", -2),
        Tone("ominous"),
        About("war", instead_of="a day"),
    ):
        assert ids_of(written(tiny_model, goal)) != ids_of(first)
    assert programs_of(tiny_model) == programs


@pytest.mark.parametrize("length", [3, 90])
def test_the_memories_hold_the_description_and_then_the_window(tiny_model, length):
    tokenizer, prompt = tiny_model.tokenizer, list(range(length))
    job = Job(tiny_model, About("the army", instead_of="a star"), Settings(seed=0))
    row = Row(job, *open_all(job, [prompt]))
    batch = Batch(PagePool(tiny_model.config), passes_of(tiny_model, None), cached_tokens=0)
    while not row.is_read:
        batch.read([row], 64)
    window = row.in_view()[1:]
    assert window == prompt[-len(window) :] and len(window) >= min(length - 1, job.window * 3 // 4)
    for memory, words in zip(row.memories[1:], ("the army", "a star"), strict=True):
        preface = tokenizer.encode(f"The following text is about {words}.\n\n")
        expected_1TD, _ = tiny_model.forward(tf.constant([[tokenizer.start_id, *preface, *window[:-1]]]))
        np.testing.assert_allclose(batch.pool.hidden(memory), expected_1TD[0], atol=1e-4)


@pytest.mark.parametrize("system", [None, "Be good."])
def test_in_a_chat_a_description_is_part_of_the_system_turn(chat_model, system):
    def chat(*said):
        content = "\n\n".join(filter(None, said))
        return [{"role": "system", "content": content}] * bool(content) + [{"role": "user", "content": "Hi"}]

    job = Job(chat_model, About("war", instead_of="a day"), Settings(chat=True, seed=0))
    row = Row(job, *open_all(job, [""], chat(system)))
    for memory, words in enumerate([None, "war", "a day"]):
        sentence = words and f"The following text is about {words}."
        assert row.in_view(memory) == chat_model.tokenizer.encode_chat(chat(system, sentence))


def test_a_tone_is_pushed_more_gently_in_a_chat(chat_model):
    def hardest(**options):
        return pushes_along(
            chat_model, Tone("xq"), "Hi", " The potato and the moon went to a", **options
        ).max()

    assert 0 < hardest(chat=True) <= descriptions.CHAT_TONE.scale * descriptions.CHAT_TONE.cap < hardest()


def test_markers_get_no_push(chat_model):
    tokenizer = chat_model.tokenizer
    markers = [tokenizer.end_id, *map(tokenizer.id_of, MARKERS)]
    pushes_TV = pushes_along(chat_model, Tone("xq", 5), "Hi", " The potato and the moon went to a", chat=True)
    assert np.abs(pushes_TV[:, markers]).max() < 1e-4 and np.mean(np.abs(pushes_TV).max(0) > 0.01) > 0.95


def test_steering_goes_on_past_the_window_and_is_the_same_in_a_stream(tiny_model, monkeypatch):
    monkeypatch.setattr(descriptions, "SUBJECT", descriptions.SUBJECT._replace(enough=1e6))  # It never rests.
    (sample,) = written(tiny_model, WAR, PROMPTS[:1], length=100)
    assert len(sample.token_ids) == 100 and np.mean(sample.pushes[65:]) > 0.05
    assert "".join(stream_text(tiny_model, PROMPTS[0], steer=WAR, length=100, seed=0)) == sample.text


def test_each_of_two_descriptions_has_its_effect(tiny_model):
    def effect(steer, subject):
        return contrast(tiny_model, written(tiny_model, steer), subject)

    assert effect([WAR, MOON], "the army") > effect([About("the army", -1), MOON], "the army")
    assert effect([WAR, MOON], "the moon") > effect([WAR, About("the moon", -1)], "the moon")


def test_it_combines_with_a_bag_a_head_and_a_control(tiny_model, tiny_head_path, tmp_path):
    control = ValueShift.for_model(tiny_model, depth=2, width=32, tokens=tiny_model.config.vocab_size)
    control.set_weights([np.random.default_rng(0).normal(size=w.shape) for w in control.weights])
    control.write(tmp_path / "c.keras")

    def text(*weights):
        about, bag, head, learned = weights
        steer = [About("the army", about), Topic(["moon", "star"], bag), Classifier(tiny_head_path, 1, head)]
        steer.append(Control(tmp_path / "c.keras", learned))
        return generate_text(tiny_model, "The potato", steer=steer, length=12, seed=0)

    # Leaving out any one changes the text.
    assert len({text(1, 1, 1, 1), *(text(*weights) for weights in 1 - np.eye(4))}) == 5


def test_best_of_ranks_by_the_description_even_without_strength(tiny_model):
    def effect(weight):
        best = written(tiny_model, About("the army", weight), PROMPTS[:2], strength=0, best_of=4)
        assert all(sample.pushes == [0] * len(sample.pushes) for sample in best)
        return contrast(tiny_model, best, "the army")

    assert effect(5) > effect(-5)


def test_a_control_learns_from_described_text(tiny_model, tmp_path, monkeypatch):
    learned_from = []

    def fit(model, rows, *_):
        learned_from.append(rows.ids_NT)
        raise KeyboardInterrupt

    monkeypatch.setattr("training.fitting.shift.fit", fit)
    monkeypatch.setattr("training.fitting.examples.COUNT", 4)
    monkeypatch.setattr("gpt_keras.load", lambda name: tiny_model)
    for subject in ("the army", "the army:0"):
        with pytest.raises(SystemExit):
            control_command.main(["--about", subject, "--out", str(tmp_path / "c.keras")])
    described, plain = learned_from
    assert np.array_equal(described[:, :3], plain[:, :3]) and not np.array_equal(described, plain)


def test_a_descriptions_own_words_get_only_a_share_of_their_push(tiny_model, monkeypatch):
    def pushes(share):
        monkeypatch.setattr(descriptions, "OWN_WORDS", share)
        return pushes_along(tiny_model, WAR, "She said", " that he is good, not bad. It was a day")

    halved_TV, whole_TV, army = pushes(0.5), pushes(1.0), token_of(tiny_model, "army")
    assert np.abs(whole_TV[:, army]).max() > 0.1
    whole_TV[:, army] /= 2
    np.testing.assert_allclose(halved_TV, whole_TV, atol=1e-4)


def test_common_tones_have_opposites_however_they_are_typed():
    assert Tone(" Very_Positive. ")._poles() == Tone("negative")._poles()[::-1]
    assert Tone("eerie", instead_of="calm")._poles()[0].startswith("eerie, ominous")
    assert Tone("like a fairy tale")._poles() == ("like a fairy tale", "ordinary")
    names = [name for pair in tones._PAIRS for names, _ in pair for name in names.split()]
    assert len(names) == len(set(names))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: About(" .\n"), "needs words"),
        (lambda: Tone("sad", instead_of=""), "instead_of needs words"),
        (lambda: About("War", instead_of="war"), "must differ"),
        (lambda: About("a" * 201), "the limit is 200"),
        (lambda: About("xq " * 30), "with this model the limit is 24"),
        (lambda: About("war", float("nan")), "weight"),
        (lambda: [WAR] * 9, "the limit of 8"),
    ],
)
def test_bad_descriptions_are_refused(tiny_model, make, message):
    with pytest.raises(ValueError, match=message):
        written(tiny_model, make())


def sea_words(model, prompts, steer, **options):
    samples = written(model, steer, prompts, length=40, batch_size=8, **options)
    return [len(SEA_WORDS.findall(sample.text)) for sample in samples]


@pytest.mark.real
@pytest.mark.parametrize(
    ("name", "prompts", "options"),
    [
        ("distilgpt2", ["Once upon a time", "Early the next morning, the"], {}),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", ["What did you do yesterday?"], {"chat": True}),
    ],
)
def test_a_real_model_writes_of_the_subject(name, prompts, options):
    model = gpt_keras.load(name)
    steered, plain = (
        sea_words(model, prompts, steer, num_samples=2, **options) for steer in (About("a storm at sea"), ())
    )
    assert sum(steered) >= 2 * sum(plain) + len(steered) and np.mean(np.array(steered) > 0) >= 0.75
