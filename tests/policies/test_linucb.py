import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

import bandit_lib as bl
from bandit_lib.policies.acquisition import UpperConfidenceBound
from bandit_lib.tuning.linear_statistics import RIDGE_GRID, LinearStatistics
from tests.persistence.fixtures import FILES


def create_log(seed, row_count, d, arm_count=3):
    rng = np.random.default_rng(seed)
    return (
        rng.integers(arm_count, size=row_count),
        rng.normal(size=row_count),
        rng.normal(size=(row_count, d)),
    )


@given(st.integers(0, 99), st.integers(20, 150), st.integers(1, 9), st.floats(0.01, 10))
def test_explicit_ridge_matches_sklearn_ridge(seed, row_count, d, ridge):
    arms, rewards, X = create_log(seed, row_count, d, arm_count=2)
    policy = bl.LinUCB(2, ridge=ridge)
    policy.update_many(arms[:10], rewards[:10], X[:10])
    for row in zip(arms[10:], rewards[10:], X[10:], strict=True):
        policy.update(*row)
    Phi = np.column_stack([np.ones(row_count), X])
    arm_rows = Phi[arms == 1]
    reference = Ridge(ridge, fit_intercept=False).fit(arm_rows, rewards[arms == 1])
    inverse = np.linalg.inv(arm_rows.T @ arm_rows + ridge * np.eye(d + 1))
    mean, width = policy.predict_many(X)
    assert_allclose(mean[:, 1], reference.predict(Phi), atol=1e-9)
    assert_allclose(width[:, 1] ** 2, np.sum(Phi @ inverse * Phi, axis=1), atol=1e-9)


def test_default_matches_sklearn_ridge_on_standardized_features():
    arms, rewards, X = create_log(0, 256, 4)
    rewards = rewards.clip(-2, 2)  # no outliers
    X = X * [1e-6, 1, 1e6, 0] + [0, 1e6, 0, 7]
    policy = bl.LinUCB(3)
    policy.update_many(arms, rewards, X)
    Phi = np.column_stack([np.ones(256), StandardScaler().fit_transform(X)])
    centered = (rewards - rewards.mean())[arms == 0]
    reference = Ridge(1, fit_intercept=False).fit(Phi[arms == 0], centered)
    expected = rewards.mean() + reference.predict(Phi)
    assert_allclose(policy.predict_many(X).mean[:, 0], expected, atol=1e-8)


@pytest.mark.parametrize("policy_class", [bl.UCB, bl.LinUCB])
@pytest.mark.parametrize(
    ("scale", "shift"), [(1, 0), (1e-6, 0), (1e6, 0), (1, 1e6), (1, -1e6)]
)
def test_default_finds_best_arm_at_any_reward_scale(policy_class, scale, shift):
    X = np.random.default_rng(0).normal(size=(1500, 3))
    means = shift + scale * np.tile([0.2, 0.5, 1.0], (1500, 1))
    env = bl.envs.Table(X, means, noise=0.1 * scale)
    regret = (
        bl.compare({"policy": policy_class(3)}, env, 1500, runs=3, seed=0).regret[
            "policy"
        ]
        / scale
    )
    assert np.all(regret[:, -1] - regret[:, -501] < 15)


def test_initially_constant_feature_is_learned():
    X = np.zeros((1400, 1))
    X[1100::2] = 1e-5
    arms, rewards = np.zeros(1400, int), 1.0 * (X[:, 0] > 0)
    sequential, batch = bl.LinUCB(1), bl.LinUCB(1)
    batch.update_many(arms, rewards, X)
    for row in zip(arms, rewards, X, strict=True):
        sequential.update(*row)
    assert sequential.predict([1e-5]).mean[0] > 0.95
    assert_allclose(sequential.predict([1e-5]), batch.predict([1e-5]))


@pytest.mark.parametrize("ridge", [None, 0.5])
@pytest.mark.parametrize("d", [1, 6, 120])
@pytest.mark.parametrize("row_count", [1, 200])
@pytest.mark.parametrize("context_count", [1, 2])
def test_fused_scores_match_generic_acquisition(ridge, d, row_count, context_count):
    policy, arms = bl.LinUCB(3, ridge=ridge, bonus=0.7), np.array([0, 2])
    policy.update_many(*create_log(0, 20, d))
    X = np.random.default_rng(1).normal(size=(row_count, context_count, d))
    expected = UpperConfidenceBound(0.7).compute_scores(policy._model, X, arms)
    assert_allclose(policy._compute_scores(X, arms), expected)


def test_ridge_is_near_maximum_of_marginal_likelihood():
    arms, noise, X = create_log(0, 300, 20, arm_count=1)
    X = StandardScaler().fit_transform(X)
    rewards, Phi = noise + 0.1 * X.sum(axis=1), np.column_stack([np.ones(300), X])
    statistics = LinearStatistics(np.zeros((1, 22, 21)), np.zeros(3))
    statistics = statistics.with_batch(arms, rewards, Phi, np.ones(300))
    posterior = statistics.fit_standardized(np.zeros(20, bool), should_tune=True)
    losses, y = [], rewards - rewards.mean()
    for ridge in RIDGE_GRID:
        K = np.eye(300) + 1 + X @ X.T / ridge
        losses.append(300 * np.log(y @ np.linalg.solve(K, y)) + np.linalg.slogdet(K)[1])
    expected = RIDGE_GRID[losses <= min(losses) + 2][0]
    assert expected > 1
    assert_allclose(posterior.weights[0, 1:], Ridge(expected).fit(X, y).coef_)


def create_table(row_count, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "device": rng.choice(["phone", "desktop", "tablet"], row_count),
            "member": rng.random(row_count) < 0.5,
            "spend": np.where(
                rng.random(row_count) < 0.2, np.nan, rng.lognormal(3, 2, row_count)
            ),
            "time": pd.to_datetime(1.7e9 + 600 * np.arange(row_count), unit="s"),
            "user": [f"user-{i}" for i in rng.integers(100_000, size=row_count)],
        }
    )


def test_raw_rows_are_learned_in_any_format():
    table, policy = create_table(5000), bl.LinUCB(1)
    rewards = 2.0 * (table.device == "phone") + table.member + 3 * table.spend.isna()
    policy.update_many(np.zeros(5000, int), rewards, table)
    expected = policy.predict_many(table[:50]).mean
    assert_allclose(expected[:, 0], rewards[:50], atol=0.05)
    rows = table[:50].to_dict("records")
    assert_allclose([policy.predict(row).mean for row in rows], expected)
    assert_allclose(policy.predict_many(pl.DataFrame(rows)).mean, expected)
    absent_spend = {"device": "phone", "member": True}
    assert_allclose(policy.predict(absent_spend).mean, 6, atol=0.1)
    assert 4 < policy.predict(absent_spend | {"device": "watch"}).mean[0] < 6


@pytest.mark.parametrize("half_life", [None, 3000])
def test_update_matches_update_many_across_folds(half_life):
    arms, rewards, X = create_log(0, 9000, 3)
    rewards[[3, 5000, 8990]], X[[7, 4100, 8995], 0] = 1e6, 1e9
    X[::9, 1], X[:8500, 2] = np.nan, 0
    policies = [bl.LinUCB(3, half_life=half_life) for _ in range(3)]
    for row in zip(arms, rewards, X, strict=True):
        policies[0].update(*row)
    policies[1].update_many(arms, rewards, X)
    for rows in np.array_split(np.arange(9000), 37):
        policies[2].update_many(arms[rows], rewards[rows], X[rows])
    expected = policies[0].predict_many(X[-100:])
    for policy in policies[1:]:
        assert_allclose(policy.predict_many(X[-100:]), expected, atol=1e-9)
        assert_allclose(policy._totals, policies[0]._totals)


def test_memory_is_bounded_while_levels_keep_changing():
    policy, sizes = bl.LinUCB(1), []
    for block in range(8):
        codes = pd.Categorical(100 * block + np.arange(4096) % 30)
        policy.update_many(
            np.zeros(4096, int), np.arange(4096) % 30, pd.DataFrame({"code": codes})
        )
        sizes.append(len(pickle.dumps(policy)))
    assert sizes[-1] < 1.01 * sizes[3]
    assert_allclose(policy.predict({"code": 729}).mean, 29, atol=1)


def test_identifiers_get_few_features():
    policy, table = bl.LinUCB(1), create_table(4096)[["user"]]
    policy.update_many(np.zeros(4096, int), np.arange(4096) % 2, table)
    assert policy._model.weights.shape[1] < 10


@pytest.mark.parametrize(("usual", "late"), [("old", "new"), (0, 1), (None, 5.0)])
def test_rare_value_that_first_appears_after_a_fold_is_learned(usual, late):
    is_late = (np.arange(13_000) > 5000) & (np.arange(13_000) % 500 == 0)
    rows = [{"value": late if flag else usual} for flag in is_late]
    policy = bl.LinUCB(1)
    for block in np.array_split(np.arange(13_000), 4):
        policy.update_many(0 * block, 2.0 * is_late[block], [rows[i] for i in block])
    assert policy.predict({"value": late}).mean[0] > 1.8
    assert abs(policy.predict({"value": usual}).mean[0]) < 0.1


@pytest.mark.parametrize("convert", [np.asarray, lambda s: pd.to_datetime(s, unit="s")])
@pytest.mark.parametrize("step", [1, 86_400])
def test_date_is_not_extrapolated(convert, step):
    seconds, policy = 1.7e9 + 200 * np.arange(3000) // step * step, bl.LinUCB(1)
    trend = np.linspace(0, 0.5, 3000)
    policy.update_many(
        np.zeros(3000, int), trend, pd.DataFrame({"t": convert(seconds)})
    )
    later = pd.DataFrame({"t": convert(seconds[-1] + 86_400 * np.array([63, 630]))})
    first, second = policy.predict_many(later).mean[:, 0]
    assert first == second < 0.6


def compute_late_accuracy(corrupt_step, feature=None, reward=None):
    rng, policy, is_correct = np.random.default_rng(0), bl.LinUCB(2, seed=0), []
    for step, (x, noise) in enumerate(rng.normal(size=(6000, 2))):
        is_corrupt = step == corrupt_step
        context = [feature if is_corrupt and feature else x]
        arm = policy.select(context)
        clean = 5 + x * (2 * arm - 1) + 0.5 * noise
        policy.update(arm, reward if is_corrupt and reward else clean, context)
        is_correct.append(arm == (x > 0))
    return np.mean(is_correct[corrupt_step + 300 :])


@pytest.mark.parametrize("step", [0, 1, 10, 4095, 4500])
@pytest.mark.parametrize("fault", [{"feature": 1e9}, {"reward": 1e6}, {"reward": -1e6}])
def test_predictions_recover_after_one_corrupt_value(step, fault):
    assert compute_late_accuracy(step, **fault) > 0.95


def test_sentinel_in_rare_flag_and_corrupt_click_are_clipped():
    flags = 1.0 * (np.arange(9000) % 200 == 0)
    X, rewards, policy = flags[:, None].copy(), flags.copy(), bl.LinUCB(1)
    X[[11, 6001]], rewards[13] = 1e9, 1e6
    policy.update_many(np.zeros(9000, int), rewards, X)
    absent, present = policy.predict_many([[0], [1]]).mean[:, 0]
    assert abs(absent) < 0.01
    assert present > 0.5


def test_arm_that_is_best_through_rare_payoffs_is_found():
    rng, policy = np.random.default_rng(0), bl.LinUCB(2, seed=0, explore=0.05)
    for _ in range(100):
        X = rng.normal(size=(200, 1))
        arms = np.array(policy.select_many(X))
        rewards = np.where(
            arms, 300 * (rng.random(200) < 0.01), rng.normal(1, 0.1, 200)
        )
        policy.update_many(arms, rewards, X)
    assert arms.mean() > 0.8
    assert_allclose(policy.predict([0]).mean, [1, 3], rtol=0.25)


def test_predictions_are_probabilities_only_while_rewards_are_binary():
    X, policy = np.linspace(-1, 1, 300)[:, None], bl.LinUCB(1)
    X = np.random.default_rng(0).permutation(X)
    policy.update_many(np.zeros(300, int), X[:, 0] > 0, X)
    assert policy.predict_many([[-1], [1]]).mean.tolist() == [[0], [1]]
    policy.update(0, 0.5, [0])
    assert policy.predict([1]).mean[0] > 1


@pytest.mark.parametrize("half_life", [None, 3, 64])
def test_weights_and_half_life_match_weighted_ridge(half_life):
    arms, rewards, X = create_log(0, 200, 3, arm_count=1)
    weights = np.random.default_rng(1).uniform(0.1, 5, 200)
    policy = bl.LinUCB(1, ridge=2, half_life=half_life)
    policy.update_many(arms[:77], rewards[:77], X[:77], weights=weights[:77])
    policy.update_many(arms[77:], rewards[77:], X[77:], weights=weights[77:])
    weights *= 0.5 ** (np.arange(200)[::-1] / (half_life or np.inf))
    Phi = np.column_stack([np.ones(200), X])
    reference = Ridge(2, fit_intercept=False).fit(Phi, rewards, weights)
    assert_allclose(policy.predict_many(X).mean[:, 0], reference.predict(Phi))


@pytest.mark.parametrize("row_count", [200, 256, 4200])
def test_default_applies_weights(row_count):
    rewards, policy = np.arange(row_count) % 2, bl.LinUCB(1)
    policy.update_many(0 * rewards, rewards, weights=1 + 2 * rewards)
    assert_allclose(policy.predict().mean, 0.75, atol=0.001)


@pytest.mark.parametrize("ridge", [None, 1])
def test_half_life_follows_change_and_returns_unused_arm_to_prior(ridge):
    _, noise, X = create_log(0, 3000, 1)
    arms, slopes = 1 * (np.arange(3000) < 100), np.where(np.arange(3000) < 1500, 1, -1)
    policy = bl.LinUCB(2, ridge=ridge, half_life=100)
    policy.update_many(arms, slopes * X[:, 0] + 0.1 * noise, X)
    policy.add_arm(2)
    mean, width = policy.predict([1])
    assert_allclose(mean[0], -1, atol=0.05)
    assert_allclose(width[1], width[2], rtol=1e-3)


def test_explicit_ridge_rejects_missing_values():
    with pytest.raises(ValueError, match="age"):
        bl.LinUCB(2, ridge=1).select({"age": np.nan})


def test_format_1_policy_keeps_its_rewards_through_refits():
    policy = bl.load(FILES / "format-1" / "LinUCB.bandit")
    statistics, count = policy._history.statistics, policy._reward_count
    _, rewards, X = create_log(0, 5000, 2)
    policy.update_many(["a"] * 5000, rewards, X)
    assert_allclose(policy._totals[0], count + 5000)
    assert statistics.moments[1:, 0, 0].all()
    assert_allclose(policy._history.statistics.moments[1:], statistics.moments[1:])
