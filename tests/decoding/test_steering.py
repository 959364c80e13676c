"""Attributes, the strength knob and ranking."""

import math
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import gpt_keras
from decoding import Attribute, Classifier, Step, Topic, generate_samples
from decoding.engine import ranking
from decoding.engine.draft import Draft, Opening, Token
from decoding.evaluation import protocol
from decoding.settings import Settings
from decoding.steering import bags
from decoding.steering.classifier import _rivals
from decoding.steering.topic import bag_loss
from gpt_keras.adapters import Head

WORDS = ["army", "war", "soldier", "moon", "star", "planet"]
FIXTURES = Path(__file__).parent.parent / "fixtures"


def draw(model, steer, **options):
    return list(
        generate_samples(model, "The", steer=steer, **{"num_samples": 16, "length": 24, "seed": 0} | options)
    )


def bag_words(samples):
    return sum(sample.text.count(f" {word}") for sample in samples for word in WORDS)


def test_strength_and_weight_order_the_effect(tiny_model):
    away, none, some, much = (
        draw(tiny_model, Topic(WORDS, weight), strength=strength, num_samples=96)
        for weight, strength in ((-1, 3), (1, 0), (1, 0.05), (1, 1))
    )
    assert bag_words(away) < bag_words(none) < bag_words(some) < bag_words(much)
    plain = [sample.token_ids for sample in draw(tiny_model, ())]
    assert [sample.token_ids for sample in none[:16]] == plain
    assert [sample.token_ids for sample in draw(tiny_model, Topic(WORDS, 0))] == plain


def test_grad_length_ends_the_push(tiny_model):
    pushes = np.abs([s.pushes for s in draw(tiny_model, Topic(WORDS), grad_length=5) if len(s.pushes) == 24])
    assert pushes[:, :5].mean() > 0.05 and pushes[:, 5:].max() < 1e-4


def test_pushes_rest_once_the_text_has_the_bags_words(tiny_model):
    ids = {tiny_model.tokenizer.encode(f" {word}")[0] for word in WORDS}
    by_words_before = {}
    for sample in draw(tiny_model, Topic(WORDS), num_samples=96):
        seen = set()
        for place, (token, push) in enumerate(zip(sample.token_ids, sample.pushes, strict=True)):
            if token in ids - seen and place >= 6:
                by_words_before.setdefault(len(seen), []).append(push)
            seen |= {token} & ids
    early, late = (
        [push for count in counts for push in by_words_before[count]] for counts in ((0, 1), (4, 5))
    )
    assert np.mean(late) < 0.6 * np.mean(early)


def test_even_great_strength_does_not_repeat_a_word(tiny_model):
    plain, forced = (draw(tiny_model, Topic(["moon"]), strength=strength) for strength in (0, 10))
    counts = [sample.text.count(" moon") for sample in forced]
    assert min(counts) == 1 and sum(counts) <= 16 + 4 + sum(sample.text.count(" moon") for sample in plain)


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
    texts = [sample.text for sample in draw(tiny_model, Topic([entry]), length=48, top_p=0.9)]
    assert sum(entry in text for text in texts) >= 14
    assert not any(entry.lower() in text for text in texts if entry != entry.lower())
    if first_piece.strip():
        before_the_first = [text.partition(f" {entry}")[0] for text in texts]
        assert sum(first_piece in text for text in before_the_first) <= 2


def test_a_negative_weight_lowers_words_that_the_prompt_has_too(tiny_model):
    options = {"num_samples": 96, "length": 24, "seed": 0}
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

    draw(tiny_model, [Attribute(loss), Topic(WORDS)], length=4)
    assert seen and max(seen) < 1e-3


def test_a_head_pulls_against_the_opposite_class_or_else_all_others():
    classes = ["positive", "negative", "very_positive", "very_negative", "neutral"]
    assert (
        _rivals("very_negative", classes) == ["very_positive"] and _rivals("neutral", classes) == classes[:4]
    )
    assert _rivals("positive", ["positive", "other", "spam"]) == ["other", "spam"]


def test_a_heads_class_and_the_sign_of_its_weight_choose_the_direction(tiny_model, tiny_head_path):
    def balance(label, weight):
        samples = draw(tiny_model, Classifier(tiny_head_path, label, weight), num_samples=96)
        text = "".join(sample.text for sample in samples)
        return text.count(" wonderful") - text.count(" terrible")

    unsteered = balance("positive", 0)
    assert balance("positive", 1) > unsteered + 10
    assert max(balance("negative", 1), balance("positive", -1)) < unsteered - 10


def test_a_users_attribute_combines_with_a_head_and_a_bag(tiny_model, tiny_head_path):
    early = Attribute(lambda step: -tf.reduce_logsumexp(step.log_probs[:, 1:6], -1))
    both = [early, Classifier(tiny_head_path, "Positive", 0.3), Topic(WORDS)]
    steered, plain = (draw(tiny_model, steer, num_samples=48) for steer in (both, ()))
    counts = [
        sum(token < 6 for sample in samples for token in sample.token_ids) for samples in (steered, plain)
    ]
    assert counts[0] > 1.5 * counts[1] and bag_words(steered) > 1.2 * bag_words(plain)
    with pytest.raises(ValueError, match="one value a row"):
        draw(tiny_model, Attribute(lambda step: step.log_probs))


@pytest.mark.parametrize("dtype", ["mixed_float16", "mixed_bfloat16"])
def test_every_method_works_in_mixed_precision(make_model, dtype):
    model = make_model(dtype=dtype, layers=1)
    for options in ({"stepsize": 0.5}, {}):
        samples = draw(model, Topic(WORDS), **options)
        assert 0.02 < np.mean([push for sample in samples for push in sample.pushes]) < 20
    for options in ({"greedy": True}, {"top_k": 5, "top_p": 0.8}, {"beams": 2}):
        (sample,) = draw(model, (), num_samples=1, **options)
        assert sample.log_probs and np.isfinite(sample.log_probs).all()


def test_a_phrase_counts_by_the_chance_that_it_is_finished(tiny_model):
    tokenizer = tiny_model.tokenizer
    the, moon = tokenizer.encode(" the moon")
    tensors = [tf.stack([table] * 2) for table in Topic(["the moon", "the moon"])._tensors(tiny_model)]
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
        head._tensors(make_model(seed=1))
    tuned = gpt_keras.load(tiny_model_path)
    tuned.set_weights([weight * 1.001 for weight in tuned.get_weights()])
    with pytest.warns(UserWarning, match="fine-tuned"):
        head._tensors(tuned)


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
    topic = Topic(WORDS)
    candidates, best = draw(tiny_model, topic), draw(tiny_model, topic, num_samples=2, best_of=8)
    assert best[0].text in [c.text for c in candidates[:8]] and best[1].text in [
        c.text for c in candidates[8:]
    ]
    assert bag_words(best) / 2 > bag_words(candidates) / 16 and [s.index for s in best] == [0, 1]


def test_a_heads_score_keeps_rising_as_it_grows_sure():
    head = Classifier("sentiment", 2)
    scores = [head._score("", [9.0], -math.log(p)) for p in (1e-30, 0.5, 0.9, 0.99, 1)]
    assert np.isfinite(scores).all() and scores[1] == pytest.approx(0) and np.diff(scores).min() > 2


def test_ranking_drops_loops_and_says_when_all_loop(tiny_tokenizer):
    def draft(tokens, log_prob):
        made = Draft(tiny_tokenizer, Settings(length=400), Opening("", [0]))
        for token in tokens:
            made.add(Token(token, log_prob))
        return made

    loop, late_loop = draft([5, 6] * 100, -0.1), draft([*range(1, 160), *[5, 6] * 20], -0.1)
    varied, fluent, cut_short = draft(range(1, 200), -4.0), draft(range(2, 201), -3.0), draft([5], -0.1)
    assert ranking.choose([loop, late_loop, varied, fluent, cut_short], [])[0] is fluent
    with pytest.warns(UserWarning, match="all 2 candidates repeat"):
        assert ranking.choose([loop, late_loop], [])[0] is late_loop
