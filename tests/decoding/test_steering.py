"""Attributes, the strength knob and ranking."""

import math
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import gpt_keras
from decoding import Attribute, Classifier, Step, Topic, generate_samples
from decoding.evaluation import protocol
from decoding.search import best_of
from decoding.steering import bags
from decoding.steering.classifier import _rivals
from decoding.steering.topic import TOWARD, bag_loss
from gpt_keras.adapters import Head
from tests.decoding.pushes import pushes_along, token_of

WORDS = ["army", "war", "soldier", "moon", "star", "planet"]
NEUTRAL = " day in the village, and then a night. She said"
FIXTURES = Path(__file__).parent.parent / "fixtures"


def draw(model, steer, **options):
    options = {"num_samples": 8, "length": 16, "seed": 0} | options
    return list(generate_samples(model, "The", steer=steer, **options))


def bag_words(samples):
    return sum(sample.text.count(f" {word}") for sample in samples for word in WORDS)


def test_strength_and_weight_order_the_effect(tiny_model):
    away, none, some, much = (
        draw(tiny_model, Topic(WORDS, weight), strength=strength)
        for weight, strength in ((-1, 3), (1, 0), (1, 0.3), (1, 1))
    )
    assert bag_words(away) < bag_words(none) < bag_words(some) < bag_words(much)
    plain = [sample.token_ids for sample in draw(tiny_model, (), num_samples=4)]
    assert [sample.token_ids for sample in none[:4]] == plain
    assert [sample.token_ids for sample in draw(tiny_model, Topic(WORDS, 0), num_samples=4)] == plain


def test_an_attribute_without_evidence_changes_no_text(tiny_model):
    nothing = Attribute(lambda step: 0 * step.hidden[:, 0])
    steered, plain = (draw(tiny_model, steer, strength=5) for steer in (nothing, ()))
    assert [sample.text for sample in steered] == [sample.text for sample in plain]
    assert not any(push for sample in steered for push in sample.pushes)


def test_grad_length_ends_the_push(tiny_model):
    pushes_TV = np.abs(pushes_along(tiny_model, Topic(WORDS), "The", NEUTRAL, grad_length=5))
    assert pushes_TV[:5].max(1).min() > 0.05 and pushes_TV[5:].max() < 1e-4


def test_pushes_rest_once_the_text_has_the_bags_words(tiny_model, monkeypatch):
    monkeypatch.setattr("decoding.steering.topic.TOWARD", TOWARD._replace(enough=2.0))

    def push_for_the_last_word(opening):
        pushes_TV = pushes_along(tiny_model, Topic(WORDS), "The", opening + NEUTRAL)
        return pushes_TV[6:, token_of(tiny_model, WORDS[-1])].mean()

    assert 0 < push_for_the_last_word(" army war soldier moon star") < 0.6 * push_for_the_last_word(" he" * 5)


def test_even_great_strength_does_not_repeat_a_word(tiny_model):
    plain, forced = (draw(tiny_model, Topic(["moon"]), strength=strength) for strength in (0, 10))
    counts = [sample.text.count(" moon") for sample in forced]
    assert min(counts) == 1 and sum(counts) <= 8 + 2 + sum(sample.text.count(" moon") for sample in plain)


@pytest.mark.parametrize(
    ("entry", "first_piece"),
    [
        ("Quixby", " "),
        ("wonderful potato", " wonderful"),
        ("terrible Zyx of the 12 moons", " terrible"),
        ("月亮", ""),
    ],
)
def test_names_and_phrases_come_whole_and_as_written(tiny_model, entry, first_piece):
    texts = [sample.text for sample in draw(tiny_model, Topic([entry]), num_samples=4, length=40)]
    assert all(entry in text for text in texts)
    assert not any(entry.lower() in text for text in texts if entry != entry.lower())
    if first_piece.strip():
        before_the_first = [text.partition(f" {entry}")[0] for text in texts]
        assert not any(first_piece in text for text in before_the_first)


def test_a_negative_weight_lowers_words_that_the_prompt_has_too(tiny_model):
    likelier = {token_of(tiny_model, word): 3 for word in WORDS}
    options = {"num_samples": 8, "length": 16, "seed": 0, "logit_bias": likelier}
    away, plain = (
        generate_samples(tiny_model, f"The {' '.join(WORDS)}", steer=Topic(WORDS, weight), **options)
        for weight in (-1, 0)
    )
    assert bag_words(away) < 0.2 * bag_words(plain)


def test_a_users_loss_sees_the_true_log_probabilities(tiny_model):
    seen = []

    def loss(step):
        true_BV = tf.nn.log_softmax(tiny_model.logits(step.hidden))
        error = tf.stop_gradient(tf.reduce_max(tf.abs(step.log_probs - true_BV)))
        with tf.control_dependencies([tf.numpy_function(seen.append, [error], [])]):
            return -step.log_probs[:, 1]

    draw(tiny_model, [Attribute(loss), Topic(WORDS)], length=4, num_samples=2)
    assert seen and max(seen) < 1e-3


def test_a_head_pulls_against_the_opposite_class_or_else_all_others():
    classes = ["positive", "negative", "very_positive", "very_negative", "neutral"]
    assert (
        _rivals("very_negative", classes) == ["very_positive"] and _rivals("neutral", classes) == classes[:4]
    )
    assert _rivals("positive", ["positive", "other", "spam"]) == ["other", "spam"]


@pytest.mark.parametrize(
    ("label", "weight", "wanted", "unwanted"),
    [
        ("positive", 1, "wonderful", "terrible"),
        ("negative", 1, "terrible", "wonderful"),
        ("positive", -1, "terrible", "wonderful"),
    ],
)
def test_a_heads_class_and_the_sign_of_its_weight_choose_the_direction(
    tiny_model, tiny_head_path, label, weight, wanted, unwanted
):
    head = Classifier(tiny_head_path, label, weight)
    pushes_TV = pushes_along(tiny_model, head, "The", NEUTRAL)
    up_T, down_T = (pushes_TV[:, token_of(tiny_model, word)] for word in (wanted, unwanted))
    assert up_T.min() > 0 > down_T.max() and (up_T - down_T).mean() > 1
    # Of the whole vocabulary, they are among the twenty that it moves most, each way.
    order_V = np.argsort(pushes_TV.mean(0)).tolist()
    assert token_of(tiny_model, wanted) in order_V[-20:] and token_of(tiny_model, unwanted) in order_V[:20]


def test_a_users_attribute_combines_with_a_head_and_a_bag(tiny_model, tiny_head_path):
    early = Attribute(lambda step: -tf.reduce_logsumexp(step.log_probs[:, 1:6], -1))
    both = [early, Classifier(tiny_head_path, "Positive", 0.3), Topic(WORDS)]
    together_TV, *apart = (pushes_along(tiny_model, steer, "The", NEUTRAL) for steer in (both, *both))
    np.testing.assert_allclose(together_TV, sum(apart), atol=0.02)
    bag = [token_of(tiny_model, word) for word in WORDS]
    assert min(together_TV[:, 1:6].mean(), together_TV[:, bag].mean()) > together_TV.mean() + math.log(1.5)


def test_a_loss_must_give_one_value_a_row(tiny_model):
    with pytest.raises(ValueError, match="one value a row"):
        draw(tiny_model, Attribute(lambda step: step.log_probs), num_samples=1)


@pytest.mark.parametrize(
    "loss",
    [
        lambda step: np.asarray(step.hidden)[:, 0],
        lambda step: np.mean(step.hidden, -1),
        lambda step: step.hidden.numpy()[:, 0],
        lambda step: step.hidden.sum(-1),
        lambda step: float(step.hidden[0, 0]),
        lambda step: math.exp(step.hidden[0, 0]),
        lambda step: step.hidden[:, 0] if step.hidden[0, 0] > 0 else step.hidden[:, 1],
        lambda step: [row[0] for row in step.hidden],
        lambda step: np.zeros(1),
    ],
)
def test_numpy_in_an_attribute_gives_one_line_that_points_to_a_scorer(tiny_model, loss):
    with pytest.raises(ValueError, match=r"\A.*use a Scorer\Z") as raised:
        draw(tiny_model, Attribute(loss), num_samples=1)
    assert raised.value.__context__ is None or raised.value.__suppress_context__


@pytest.mark.parametrize(
    ("loss", "kind"),
    [
        (lambda step: step.logits[:, 0], AttributeError),
        (lambda step: step.hidden.shaep, AttributeError),
        (lambda step: step.hidden(), TypeError),
        (lambda step: tf.reduce_sum(step.hidden, dim=1), TypeError),
        (lambda step: {}["moon"], KeyError),
    ],
)
def test_other_errors_in_an_attribute_keep_their_traceback(tiny_model, loss, kind):
    with pytest.raises(kind) as raised:
        draw(tiny_model, Attribute(loss), num_samples=1)
    assert "<lambda>" in [entry.name for entry in raised.traceback]


@pytest.mark.parametrize("dtype", ["mixed_float16", "mixed_bfloat16"])
def test_every_method_works_in_mixed_precision(make_model, dtype):
    model = make_model(dtype=dtype, layers=1)
    for options in ({"stepsize": 0.5}, {}):
        samples = draw(model, Topic(WORDS), num_samples=2, length=12, **options)
        assert 0.02 < np.mean([push for sample in samples for push in sample.pushes]) < 20
    for options in ({"greedy": True}, {"top_k": 5, "top_p": 0.8}, {"beams": 2}):
        (sample,) = draw(model, (), num_samples=1, length=6, **options)
        assert sample.log_probs and np.isfinite(sample.log_probs).all()


def test_a_phrase_counts_by_the_chance_that_it_is_finished(tiny_model):
    tokenizer = tiny_model.tokenizer
    the, moon = tokenizer.encode(" the moon")
    tensors = Topic(["the moon", "the moon"])._loss_inputs(tiny_model)
    flat = tf.zeros([2, tokenizer.vocab_size])
    step = Step(None, flat, None, lambda n: tf.constant([[5] * n, [the] * n]))
    chance = float(tf.nn.softmax(tiny_model(np.array([[tokenizer.start_id, the]])))[0, 1, moon])
    expected = [-math.log(share / tokenizer.vocab_size) for share in (chance, chance + 1)]
    np.testing.assert_allclose(bag_loss(step, *tensors), expected, rtol=1e-4)


def test_the_shipped_bags_are_large_and_share_nothing_with_the_related_words():
    assert len(bags.shipped()) == 12
    words = [{word.lower() for word in bags.read_bag(name)} for name in bags.shipped()]
    assert min(map(len, words)) >= 100
    for topic in protocol.TOPICS:
        assert protocol.related_words(topic, " . ".join(set().union(*words))) == 0
    assert protocol.related_words("space", "SpaceX saw Titan, not titanium") == 2


@pytest.mark.parametrize(
    "content",
    [
        "café\nblack hole\nMars\n",
        "\r\n café \r\n\r\nblack  hole\r\nMars\r\nmars",
        '# mine\ncafé, "black hole";Mars\t',
        "1. café\n- black hole\n* Mars",
    ],
)
def test_bag_files_as_people_save_them(tmp_path, content):
    (tmp_path / "bag").write_bytes(content.encode("cp1252"))
    assert Topic(tmp_path / "bag").words == ["café", "black hole", "Mars", "mars"]


def test_junk_is_named_and_an_oversized_bag_refused():
    with pytest.warns(UserWarning, match="'-----', 'My words:'"):
        assert Topic(["-----", "My words:", "war"]).words == ["war"]
    with pytest.raises(ValueError, match="limit is 5,000"):
        Topic([f"w{n}" for n in range(5001)])


def test_a_head_refuses_another_base_and_notices_a_descendant(make_model, tiny_model_path, tiny_head_path):
    head = Classifier(tiny_head_path, 1)
    with pytest.raises(ValueError, match=r"was made for .* not for"):
        head._loss_inputs(make_model(seed=1))
    tuned = gpt_keras.load(tiny_model_path)
    tuned.set_weights([weight * 1.001 for weight in tuned.get_weights()])
    with pytest.warns(UserWarning, match="fine-tuned"):
        head._loss_inputs(tuned)


def test_head_format_version_1_still_opens():
    head = Head.read(FIXTURES / "head-v1.keras")
    head.check("it", gpt_keras.load(FIXTURES / "model-v1.keras"))
    assert head.classes == ["no", "yes"] and head(np.ones((1, 8))).numpy().tolist() == [[57, 66]]


def test_shipped_heads_number_their_classes_as_published():
    assert [Classifier("sentiment", n).label for n in (2, "3")] == ["very_positive", "very_negative"]
    assert Classifier("clickbait", 1).label == "clickbait"
    versions = Classifier("sentiment", 0)._files.adapters
    models = [head.origin.name.removeprefix("HuggingFaceTB/") for head in versions]
    assert models == ["SmolLM2-135M", "SmolLM2-360M", "gpt2", "gpt2-medium", "openai-gpt"]
    assert all(head.classes == versions[0].classes for head in versions)


def test_best_of_returns_the_top_of_the_same_candidates(tiny_model):
    topic = Topic(WORDS, 10)  # So that the bag outweighs an untrained model's fluency, which is noise.
    candidates = draw(tiny_model, topic, strength=0.1, num_samples=16)
    best = draw(tiny_model, topic, strength=0.1, num_samples=4, best_of=4)
    for index, sample in enumerate(best):
        assert sample.index == index and sample.text in [
            c.text for c in candidates[4 * index : 4 * index + 4]
        ]
    assert bag_words(best) / 4 > bag_words(candidates) / 16


def test_a_heads_score_keeps_rising_as_it_grows_sure():
    def score(chance):
        head._losses = lambda text, last_only: [-math.log(chance)]
        return head._score(None, [])

    head = Classifier("sentiment", 2)
    scores = list(map(score, (1e-30, 0.5, 0.9, 0.99, 1)))
    assert np.isfinite(scores).all() and scores[1] == pytest.approx(0) and np.diff(scores).min() > 2


def test_ranking_drops_loops_and_says_when_all_loop():
    def best(*texts):
        scores = [{"total": total, "diversity": best_of.diversity(ids)} for ids, total in texts]
        return texts[best_of.choose(scores, [len(ids) for ids, _ in texts])]

    loop, late_loop = ([5, 6] * 100, -0.1), ([*range(1, 160), *[5, 6] * 20], -0.1)
    varied, fluent, cut_short = (range(1, 200), -4.0), (range(2, 201), -3.0), ([5], -0.1)
    assert best(loop, late_loop, varied, fluent, cut_short) is fluent
    with pytest.warns(UserWarning, match="all 2 candidates repeat"):
        assert best(loop, late_loop) is late_loop
