"""AutoKMTL: model selection, invariances, pruning, bounded memory and covariate shift."""

import numpy as np
import pytest

import bandit_lib as bl
from bandit_lib.policies.randomized_bound import compute_bonus
from bandit_lib.tuning import replay_buffer

DOSES = np.linspace(0, 1, 12)


def create_log(problem, row_count=400, seed=0):
    """Return random arms, their rewards, the contexts, and every arm's mean reward."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (row_count, 3))
    labels = np.eye(4)[2 * (X[:, 0] > 0) + (X[:, 1] > 0)]
    means = {
        "labels": labels,
        "clicks": 0.1 + 0.4 * labels,
        "several winners": 1.0 * (X[:, :1] > np.linspace(-0.9, 0, 4)),
        "lines": np.column_stack([X, -X.sum(axis=1)]),
        "doses": np.exp(-(((DOSES - 0.5 - 0.4 * X[:, :1]) / 0.3) ** 2)),
    }[problem]
    arms = rng.integers(means.shape[1], size=row_count)
    expected_rewards = means[np.arange(row_count), arms]
    if problem in ("lines", "doses"):
        return arms, expected_rewards + rng.normal(0, 0.1, row_count), X, means
    return arms, 1.0 * (rng.random(row_count) < expected_rewards), X, means


def create_trained_policy(problem, row_count=400, **options):
    arms, rewards, X, means = create_log(problem, row_count)
    arm_features = DOSES if problem == "doses" else None
    policy = bl.AutoKMTL(means.shape[1], arm_features, seed=0, **options)
    policy.update_many(arms, rewards, X)
    return policy


def compute_rmse(policy, problem):
    _, _, X, means = create_log(problem, 200, seed=1)
    return np.sqrt(np.mean((policy.predict_many(X).mean - means) ** 2))


@pytest.mark.parametrize(
    ("problem", "structures", "tolerance"),
    [
        ("labels", {"rivals"}, 0.3),
        ("clicks", {"additive", "separate", "shared"}, 0.2),
        ("several winners", {"additive", "separate", "shared"}, 0.25),
        ("lines", {"additive", "separate"}, 0.05),
        ("doses", {"shared"}, 0.06),
    ],
)
def test_selects_structure_that_generated_rewards(problem, structures, tolerance):
    policy = create_trained_policy(problem)
    assert policy.structure in structures
    assert compute_rmse(policy, problem) < tolerance


@pytest.mark.parametrize("problem", ["labels", "lines", "doses"])
def test_predictions_are_invariant_to_units_and_constant_columns(problem):
    def change_units(X):
        return np.column_stack(
            [X * [1e6, 1e-4, 3] + [1e9, 0, -7], np.full(len(X), 0.1)]
        )

    arms, rewards, X, means = create_log(problem)
    rescaled_policy = bl.AutoKMTL(
        means.shape[1], 500 * DOSES - 9 if problem == "doses" else None, seed=0
    )
    rescaled_policy.update_many(arms, 1e-5 * rewards - 3, change_units(X))
    mean, width = create_trained_policy(problem).predict_many(X[:20])
    scores = rescaled_policy.predict_many(change_units(X[:20]))
    np.testing.assert_allclose(1e5 * (scores.mean + 3), mean, atol=1e-3)
    np.testing.assert_allclose(1e5 * scores.width, width, atol=1e-3)


@pytest.mark.parametrize("k", [1, 2])
@pytest.mark.parametrize("per_arm", [False, True])
@pytest.mark.parametrize("problem", ["labels", "doses"])
def test_pruning_preserves_selected_arms(problem, per_arm, k):
    policy, rng = create_trained_policy(problem, 120), np.random.default_rng(2)
    model, arms = policy._model, np.arange(len(policy.arms))
    X = rng.uniform(-1, 1, (300, len(arms) if per_arm else 1, 3))
    rule = policy._get_acquisition()
    rule = rule._replace(exploration=rule.exploration._replace(jitter=0.0))
    # With zero counts, a score is a function of the mean and the variance alone.
    model.estimator.pull_counts[:] = 0
    (V,) = model.iterate_variables(X, arms)
    mean, variance = model.estimator.predict_latent(V, arms)
    unpruned = mean + compute_bonus(variance, rule._get_rule(model))
    scores = rule.draw_scores(model, X, arms, k, 1)[:, 0] + model.estimator.prior_mean
    assert (scores < unpruned - 1e-6).any()
    assert np.array_equal(np.argsort(-scores)[:, :k], np.argsort(-unpruned)[:, :k])


@pytest.mark.parametrize("problem", ["labels", "lines", "doses"])
def test_per_arm_contexts_match_separate_predictions(problem):
    policy = create_trained_policy(problem, 120)
    X = np.random.default_rng(3).uniform(-1, 1, (len(policy.arms), 3))
    expected = np.array(policy.predict_many(X)).diagonal(axis1=1, axis2=2)
    np.testing.assert_allclose(policy.predict(X), expected, atol=1e-7)


def test_widths_cover_true_means():
    policy = create_trained_policy("lines")
    (_, _, X, means) = create_log("lines", 200, seed=1)
    mean, width = policy.predict_many(X)
    assert np.mean(np.abs(mean - means) < 3 * width) > 0.95
    assert width.mean() < 0.1


def test_state_size_is_bounded_while_learning_continues(monkeypatch):
    monkeypatch.setattr(replay_buffer, "MAX_ROWS", 4_000)
    policy = create_trained_policy("lines", 5_000, budget=20)
    for seed in range(10):
        arms, rewards, X, _ = create_log("lines", 1_000, seed)
        policy.update_many(arms, rewards, X)
        assert len(policy._buffer.table) <= 6_000
    assert compute_rmse(policy, "lines") < 0.02

    X = X[:300]
    policy.add_arm("new")
    policy.update_many(["new"] * 300, 2 * X[:, 1], X)
    assert policy.predict([0, 0.5, 0]).mean[-1] == pytest.approx(1, abs=0.05)


def test_batch_update_between_refits_matches_sequential_updates():
    batch, sequential = (
        create_trained_policy("lines", 1200, budget=12) for _ in range(2)
    )
    arms, rewards, X, _ = create_log("lines", 60, seed=6)
    batch.update_many(arms, rewards, X)
    for arm, reward, x in zip(arms, rewards, X, strict=True):
        sequential.update(arm, reward, x)
    np.testing.assert_allclose(
        batch.predict_many(X), sequential.predict_many(X), atol=1e-8
    )


def test_added_arm_is_predicted_from_arm_features():
    policy = create_trained_policy("doses")
    policy.add_arm("middle", 0.5)
    assert policy.predict([0, 0, 0]).mean[-1] == pytest.approx(1, abs=0.1)
    assert policy.predict([1, 0, 0]).mean[-1] == pytest.approx(0.17, abs=0.1)


def test_best_arm_is_recovered_after_low_initial_rewards():
    policy, rng = bl.AutoKMTL(2, seed=0), np.random.default_rng(0)
    policy.update_many([0, 1] * 6, [1, 0, 0, 0] * 3)
    selected_arms = []
    for uniform_draw in rng.random(2500):
        selected_arms.append(policy.select())
        policy.update(
            selected_arms[-1], float(uniform_draw < (0.5, 0.7)[selected_arms[-1]])
        )
    assert np.mean(selected_arms[-500:]) > 0.9


def test_rare_clicks_are_learned():
    rng = np.random.default_rng(0)
    X, arms = rng.normal(size=(12_000, 2)), rng.integers(2, size=12_000)
    policy = bl.AutoKMTL(2, budget=30, seed=0)
    click_probability = np.where(arms == (X[:, 0] > 0), 0.035, 0.005)
    policy.update_many(arms, rng.random(12_000) < click_probability, X)
    assert policy.structure != "rivals"
    assert np.mean(policy.predict_many(X).mean.argmax(axis=1) == (X[:, 0] > 0)) > 0.8


@pytest.mark.parametrize("extreme_value", [1e90, 1e-200])
def test_extreme_context_keeps_predictions_finite(extreme_value):
    policy = create_trained_policy("lines")
    policy.update(0, 0.0, [extreme_value, 0, 0])
    assert np.isfinite(policy.predict([extreme_value, -extreme_value, 0])).all()
    assert np.isfinite(policy.predict([0, 0, 0])).all()
    assert policy.select([0, 1, 0]) == 1


@pytest.mark.parametrize(
    ("arms", "options", "message"),
    [
        (3, {"budget": 1}, "budget"),
        (3, {"budget": 100_000}, "smaller budget"),
        (3, {"arm_features": [1, 2]}, "3 rows"),
        (10_001, {}, "shortlist"),
    ],
)
def test_invalid_arguments_are_rejected(arms, options, message):
    with pytest.raises(ValueError, match=message):
        bl.AutoKMTL(arms, **options)


def create_shifted_log(change, row_count, seed):
    """Return a random log of three arms, and its means, after ``change`` if any."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (row_count, 3)) * [1, 1, 0]
    if change in ("flag", "rare flag"):
        X[:, 2] = rng.random(row_count) < (0.5 if change == "flag" else 0.03)
    if change == "region":
        X[:, 0] += 4
    wave = np.sin(2 * X[:, 0]) * (1 - 2 * X[:, 2])
    means = np.column_stack([wave, -wave, X[:, 1]])
    arms = rng.integers(3, size=row_count)
    return (
        arms,
        means[np.arange(row_count), arms] + rng.normal(0, 0.1, row_count),
        X,
        means,
    )


def update_in_batches(policy, change, row_count):
    arms, rewards, X, _ = create_shifted_log(change, row_count, seed=1)
    for part in np.array_split(np.arange(row_count), row_count // 100):
        policy.update_many(arms[part], rewards[part], X[part])


def compute_shifted_rmse(policy, change):
    _, _, X, means = create_shifted_log(change, 300, seed=2)
    return np.sqrt(np.mean((policy.predict_many(X).mean - means) ** 2))


def create_policy_before_shift(row_count):
    policy = bl.AutoKMTL(3, budget=80, seed=0)
    policy.update_many(*create_shifted_log(None, row_count, seed=0)[:3])
    return policy


@pytest.mark.parametrize("before", [5_000, 20_000])
@pytest.mark.parametrize("change", ["flag", "region"])
def test_covariate_shift_is_learned_without_forgetting(change, before):
    policy = create_policy_before_shift(before)
    assert compute_shifted_rmse(policy, change) > 0.3
    update_in_batches(policy, change, 1_000)
    assert compute_shifted_rmse(policy, change) < 0.1
    assert compute_shifted_rmse(policy, None) < 0.05


def test_rare_new_flag_is_learned():
    policy = create_policy_before_shift(20_000)
    update_in_batches(policy, "rare flag", 9_000)
    assert compute_shifted_rmse(policy, "flag") < 0.15


@pytest.mark.parametrize("before", [15_700, 19_700])
def test_new_flag_is_learned_near_buffer_capacity(before):
    policy = create_policy_before_shift(min(before, 16_000))
    if before > 16_000:
        update_in_batches(policy, None, before - 16_000)
    update_in_batches(policy, "flag", 2_000)
    assert compute_shifted_rmse(policy, "flag") < 0.05


def test_rare_flag_is_learned_when_it_becomes_frequent():
    policy = bl.AutoKMTL(3, budget=80, seed=0)
    logs = (
        create_shifted_log(None, 16_000, seed=0),
        create_shifted_log("flag", 20, seed=3),
    )
    policy.update_many(*list(map(np.concatenate, zip(*logs, strict=True)))[:3])
    update_in_batches(policy, "flag", 1_000)
    assert compute_shifted_rmse(policy, "flag") < 0.1


def test_late_arm_with_misleading_features_is_learned():
    policy = create_trained_policy("doses", 17_000, budget=80)
    (_, _, X, _) = create_log("doses", seed=1)
    policy.add_arm("odd", 0.5)
    for x in X:
        policy.update("odd", x[2], x)
    np.testing.assert_allclose(policy.predict_many(X).mean[:, -1], X[:, 2], atol=0.15)


def test_heavy_tails_and_rare_flags_do_not_trigger_refit():
    rng = np.random.default_rng(0)
    policy = bl.AutoKMTL(2, budget=20, seed=0)
    for row_count in [16_000] + [500] * 6:
        X = np.hstack(
            [rng.standard_cauchy((row_count, 3)), rng.random((row_count, 3)) < 0.001]
        )
        policy.update_many(rng.integers(2, size=row_count), rng.random(row_count), X)
        assert policy._tuning.last_refit == 16_000


def test_uninformative_contexts_barely_affect_predictions():
    prediction_stds = []
    for rng in map(np.random.default_rng, range(5)):
        X, arms = rng.normal(size=(600, 5)), rng.integers(4, size=600)
        policy = bl.AutoKMTL(4, seed=0)
        policy.update_many(arms, rng.normal(arms, 1), X)
        prediction_stds.append(policy.predict_many(X).mean.std(axis=0).mean())
    assert np.median(prediction_stds) < 0.08
