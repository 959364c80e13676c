"""From evidence to a change of the logits, for each kind of goal."""

import numpy as np
import pytest
import tensorflow as tf

from decoding.steering import attribute, control, descriptions, push, topic

SHIPPED = {
    name if module is descriptions else f"{module.__name__.rpartition('.')[2]}.{name}": value
    for module in (attribute, control, descriptions, topic)
    for name, value in vars(module).items()
    if isinstance(value, push.Tuning)
}


@pytest.fixture(params=SHIPPED)
def tuning(request):
    return SHIPPED[request.param]


def nats(tuning, evidence, logits=0.0, used=False, kind=np.asarray):
    evidence_BV = np.array([evidence], np.float32)
    logits_BV, used_BV = np.zeros_like(evidence_BV) + np.float32(logits), np.full(evidence_BV.shape, used)
    counted_BV = push.counted(tuning, kind(evidence_BV))
    return np.asarray(push.push(tuning, counted_BV, kind(logits_BV), kind(used_BV)))[0]


def pace(tuning, force=1, shown=0, count=1000):
    return push.pace(tuning, *np.array([[force], [shown], [count]], np.float32)).item()


def test_a_push_ignores_noise_follows_the_scale_and_levels_off(tuning):
    tuning = tuning._replace(scale=3.0, noise=0.5, cap=2.0, reach=5.0)
    *within_noise, little, more, most = nats(tuning, [-0.5, 0, 0.5, 0.6, 2, 1e6])
    assert within_noise == [0, 0, 0] and little == pytest.approx(0.1 * 3, rel=0.05)
    assert little < more < most == pytest.approx(3 * 2, rel=0.01)


def test_evidence_against_a_token_lowers_it_by_a_share(tuning):
    gain, loss = nats(tuning._replace(lowering=0.25), [9, -9])
    assert gain > 0 and loss == pytest.approx(-0.25 * gain, rel=0.01)


def test_a_used_or_implausible_token_gains_nothing(tuning):
    fresh, used, implausible = nats(tuning, [99, 99, 99], logits=[0, 0, -30], used=[False, True, False])
    assert fresh > 0.8 * tuning.scale * tuning.cap and used == 0 and implausible == pytest.approx(0, abs=1e-6)


def test_tokens_without_evidence_get_nothing_however_likely_they_are(tuning):
    """Also where the evidence favours rare tokens, and so makes the text less likely."""
    logits = np.linspace(0, -4, 20)
    added = nats(tuning, np.where(logits < -3, 9, 0), logits)
    assert added[logits < -3].min() > 0 and not added[logits >= -3].any()


def test_the_push_rests_and_is_in_proportion_to_its_force(tuning):
    assert [pace(tuning, force) for force in (0, 1, 4)] == [0, 1, 4] and pace(tuning, 0, shown=3) == 0
    assert pace(tuning, shown=tuning.enough) == pytest.approx(0.5)
    assert pace(tuning, shown=10 * tuning.enough) < 0.01


def test_the_push_builds_up_unless_it_avoids_a_subject(tuning):
    paces = [pace(tuning._replace(rise=16), count=count) for count in (0, 3, 8, 15, 16)]
    assert paces == [0.25, 0.5, 0.75, 1, 1]
    assert (pace(tuning, count=0) == 1) == (tuning in (descriptions.AVOIDING, topic.AWAY))


def test_a_used_token_is_lowered_like_any_other(tuning):
    fresh, used = nats(tuning, [-9, -9], used=[False, True])
    assert used == fresh < 0


def test_tensors_get_the_push_that_arrays_get(tuning):
    evidence, logits, used = 3 * np.random.default_rng(0).normal(size=(3, 50))
    as_arrays, as_tensors = (
        nats(tuning, evidence, logits, used > 0, kind) for kind in (np.asarray, tf.constant)
    )
    np.testing.assert_allclose(as_tensors, as_arrays, atol=1e-4)
