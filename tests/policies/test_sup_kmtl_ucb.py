"""SupKMTLUCB, against the algorithm written out with dense matrices."""

import numpy as np
import pytest

import bandit_lib as bl

RIDGE = 0.5
K_Z = 0.4 * np.eye(3) + 0.6


def create_policy(horizon=150, **overrides):
    defaults = {"kernel": bl.RBF(0.5), "similarity": K_Z, "ridge": RIDGE, "seed": 0}
    return bl.SupKMTLUCB(3, horizon, **defaults | overrides)


def predict_dense(history, similarity, arm, x):
    """Return the mean and the width of one arm, from rows of (arm, context, reward)."""
    arms, xs, y = np.array([*history, (arm, x, 0)]).T
    arms = arms.astype(int)
    K = similarity[np.ix_(arms, arms)] * np.exp(-0.5 * np.subtract.outer(xs, xs) ** 2)
    weights = np.linalg.solve(K[:-1, :-1] + RIDGE * np.eye(len(history)), K[-1, :-1])
    return weights @ y[:-1], np.sqrt((1 - weights @ K[-1, :-1]) / RIDGE)


def eliminate_arms(stages, similarity, x, active, bonus, horizon):
    """Return the scores of the arms that are active, and the history of the stage or None."""
    for q, history in enumerate(stages, start=1):
        predictions = {a: predict_dense(history, similarity, a, x[a]) for a in active}
        w = {a: bonus * s for a, (_, s) in predictions.items()}
        ucb = {a: mean + w[a] for a, (mean, _) in predictions.items()}
        if max(w.values()) <= horizon**-0.5:
            return ucb, None
        if max(w.values()) > 2**-q:
            return w, history
        active = [a for a in active if ucb[a] >= max(ucb.values()) - 2 ** (1 - q)]
    raise AssertionError("the elimination passed the last stage")


@pytest.mark.parametrize("similarity", [K_Z, np.eye(3)], ids=["shared", "independent"])
@pytest.mark.parametrize("bonus", [0.0, 0.15, 0.5, 3])
def test_select_and_update_match_dense_algorithm(similarity, bonus):
    rng = np.random.default_rng(0)
    policy = create_policy(similarity=similarity, bonus=bonus)
    stages = [[] for _ in range(4)]
    for t in range(150):
        x, allowed = rng.uniform(-1, 1, 3), [0, 2] if t % 4 == 0 else [0, 1, 2]
        scores, history = eliminate_arms(stages, similarity, x, allowed, bonus, 150)
        arm = policy.select(x[:, None], allowed=allowed)
        assert scores[arm] == pytest.approx(max(scores.values()))
        reward = float(rng.random() < 0.1 + 0.4 * arm)
        policy.update(arm, reward, [x[arm]])
        if history is not None:
            history.append((arm, x[arm], reward))
        assert policy.level_sizes == list(map(len, stages))
    predictions = [
        [predict_dense(history, similarity, a, 0.3) for history in stages]
        for a in range(3)
    ]
    narrowest = [
        min(arm_predictions, key=lambda pair: pair[1])
        for arm_predictions in predictions
    ]
    np.testing.assert_allclose(
        np.transpose(policy.predict([0.3])), narrowest, atol=1e-9
    )


@pytest.mark.parametrize("horizon", [1, 2, 4, 5, 16])
def test_short_horizon_can_be_exceeded(horizon):
    policy = create_policy(horizon, bonus=0.8)
    for _ in range(150):
        policy.update(policy.select([0]), 0.5, [0])
    assert 0 < sum(policy.level_sizes) < 150


def test_default_bonus_matches_theorem_after_add_arm():
    policy = create_policy(similarity=0.5, norm=2, delta=0.01)
    for arm_count in (3, 4):
        alpha = np.sqrt(np.log(2 * 150 * arm_count * 5 / 0.01) / 2)
        assert policy.bonus == pytest.approx(alpha + 2 * np.sqrt(RIDGE))
        policy.add_arm(arm_count)


def test_new_arm_matches_arm_with_equal_features():
    policy = create_policy(similarity=bl.RBF(3), arm_features=[0, 1, 2])
    for _ in range(30):
        arm = policy.select([0])
        policy.update(arm, arm / 2, [0])
    policy.add_arm("duplicate", [2])
    mean, width = policy.predict([0])
    assert mean[3] == pytest.approx(mean[2]) and mean[3] > 0.9
    assert width[3] == pytest.approx(width[2])


def test_save_preserves_pending_round(tmp_path):
    policy = create_policy(bonus=0.5)
    restored = create_policy(bonus=0.5)
    for x in np.random.default_rng(1).normal(size=(25, 2)):
        arm = policy.select(x)
        assert restored.select(x) == arm
        restored.save(tmp_path / "policy")
        restored = bl.load(tmp_path / "policy")
        policy.update(arm, arm / 2, x)
        restored.update(arm, arm / 2, x)
    assert restored.level_sizes == policy.level_sizes
    np.testing.assert_allclose(restored.predict(x), policy.predict(x))


def test_update_accepts_only_pending_round():
    policy = create_policy()
    stale_arm = policy.select([0.0])
    arm, _ = policy.decide([1.0])
    policy.select_many([[2.0], [3.0]])
    for invalid_update in (
        lambda: policy.update(stale_arm, 1, [0.0]),
        lambda: policy.update((arm + 1) % 3, 1, [1.0]),
        lambda: policy.update_many([arm, arm], [1, 1], [[1.0], [1.0]]),
    ):
        with pytest.raises(ValueError, match="late or logged"):
            invalid_update()
    assert sum(policy.level_sizes) == 0
    policy.update(arm, 1, [1.0])
    assert sum(policy.level_sizes) == 1
    with pytest.raises(ValueError, match="late or logged"):
        policy.update(arm, 1, [1.0])


def test_random_decision_is_stored_only_if_width_exceeds_threshold():
    policy = create_policy(similarity="independent", bonus=0.5, explore=1)
    policy.update(policy.select(allowed=[0]), 1)
    assert policy.level_sizes == [1, 0, 0, 0]
    while policy.select() != 0:
        pass
    policy.update(0, 1)
    assert policy.level_sizes == [1, 0, 0, 0]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"similarity": "estimated"}, "own rewards"),
        ({"horizon": 0}, "horizon"),
        ({"bonus": -1}, "bonus"),
        ({"bonus": 1, "delta": 0.1}, "only set the bonus"),
        ({"delta": 0}, "delta"),
        ({"norm": -1}, "norm"),
    ],
)
def test_invalid_argument_error_names_cause(overrides, message):
    with pytest.raises(ValueError, match=message):
        create_policy(**overrides)
