import numpy as np
import pytest
import tensorflow as tf

from decoding import About, Classifier, Control, Tone, Topic, generate_samples, generate_text, stream_text
from decoding.engine import reading
from decoding.engine.row_settings import RowSettings, stack_rows
from decoding.engine.view import View
from decoding.settings import Settings
from decoding.steering import pushing, tones
from decoding.steering.goal import bind
from gpt_keras.adapters import ValueShift
from training import control as control_command

PROMPTS = ["The potato", "A soldier saw the moon", "She said", ""]
WAR, MOON = About("the army"), About("the moon")


def written(model, steer=(), prompts=PROMPTS, **options):
    options = {"length": 20, "seed": 0, "batch_size": 4} | options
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
        samples = written(tiny_model, About("the army", weight), num_samples=2, strength=strength)
        return contrast(tiny_model, samples, "the army")

    assert effect(-1, 1) < effect(1, 0) < effect(1, 0.15) < effect(1, 1)


def test_weight_and_strength_multiply(tiny_model):
    halved = ids_of(written(tiny_model, About("the army", 0.5)))
    assert halved == ids_of(written(tiny_model, WAR, strength=0.5)) != ids_of(written(tiny_model, WAR))


def test_no_strength_or_weight_is_unsteered(tiny_model):
    assert ids_of(written(tiny_model, WAR, strength=0, length=80)) == ids_of(written(tiny_model, length=80))
    assert ids_of(written(tiny_model, About("the army", 0))) == ids_of(written(tiny_model))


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
    tokenizer = tiny_model.tokenizer
    job = bind(tiny_model, About("the army", instead_of="a star"), Settings())
    texts = [[tokenizer.start_id, *range(1, size)] for size in (length, 7)]
    size = reading.window_size(tiny_model, job.plan)
    texts = [reading.window(tf.constant(ids), size).numpy().tolist() for ids in texts]
    state = reading.read_texts(tiny_model, job.plan, stack_rows([job.inputs] * 2), texts, [0, 0], 64)
    for memory, words in zip(state.methods[0].memories, ("the army", "a star"), strict=True):
        preface = tokenizer.encode(f"The following text is about {words}.\n\n")
        for row in range(2):
            window = state.text.tokens[row, 1 : state.text.memory.lengths[row]].numpy()
            _, expected = tiny_model.forward(tf.constant([[tokenizer.start_id, *preface, *window]]))
            size = 1 + len(preface) + len(window)
            assert memory.lengths[row] == size
            np.testing.assert_allclose(memory.mem_v[-1][row, :, :size], expected.mem_v[-1][0], atol=1e-4)


def test_steering_goes_on_past_the_window_and_is_the_same_in_a_stream(tiny_model):
    sample = written(tiny_model, WAR, length=150)[0]
    assert len(sample.token_ids) == 150 and np.mean(sample.pushes[100:]) > 0.05
    assert "".join(stream_text(tiny_model, PROMPTS[0], steer=WAR, length=150, seed=0)) == sample.text


def test_each_of_two_descriptions_has_its_effect(tiny_model):
    def effect(steer, subject):
        return contrast(tiny_model, written(tiny_model, steer, num_samples=2), subject)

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
        return generate_text(tiny_model, "The potato", steer=steer, length=20, seed=0)

    # Leaving out any one changes the text.
    assert len({text(1, 1, 1, 1), *(text(*weights) for weights in 1 - np.eye(4))}) == 5


def test_best_of_ranks_by_the_description_even_without_strength(tiny_model):
    def effect(weight):
        best = written(tiny_model, About("the army", weight), strength=0, best_of=4)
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


def test_a_token_gains_less_if_it_is_an_own_word_and_nothing_if_used_or_implausible():
    fresh, own, used, implausible, neutral = range(5)
    clean = tf.constant([[0.0, 0.0, 0.0, -30.0, 0.0]])
    arguments = (tf.constant([[2.0, 2.0, 2.0, 2.0, 0.0]]), clean, np.arange(5) == used, np.arange(5) == own)
    manner = pushing.SUBJECT._replace(cooling=0.0)
    push = pushing._full_push(*arguments, tf.zeros([1, 1]), manner).numpy()[0]
    assert push[fresh] > push[own] > push[neutral] == push[used] >= push[implausible] - 1e-3
    at_rest = pushing._full_push(*arguments, tf.ones([1, 1]), manner).numpy()[0]
    assert at_rest[used] < at_rest[fresh] == 0


def test_safeguards_favour_what_is_left_of_the_prompt_and_lower_a_loop(tiny_model):
    prompt, new = [7, 8, 9, 5, 10, 11], [8, 1, 2, 3, 4, 5, 6, 1, 2, 3, 4, 5]
    job, ids = bind(tiny_model, (), Settings()), [tiny_model.tokenizer.start_id, *prompt, *new]
    text = reading.read_texts(tiny_model, job.plan, (), [ids], [len(new)], 64).text
    view = View.of(tiny_model, text, stack_rows([RowSettings.of(job.settings)]), tf.constant([True]))
    filler = np.arange(tiny_model.config.vocab_size) == 11
    added = pushing.safeguards([tf.ones([1])], [pushing.SUBJECT], filler, view).numpy()[0]
    # 8 and 5 have been taken up, 10 would echo the prompt after 5, and 11 is filler.
    assert np.flatnonzero(added > 0).tolist() == [7, 9] and np.flatnonzero(added < 0).tolist() == [6]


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
