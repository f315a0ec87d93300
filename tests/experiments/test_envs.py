import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import bandit_lib as bl
from bandit_lib.experiments import envs


def sample_run(env, steps, seed=0):
    return env.sample(steps, seed)


def test_bernoulli_reward_frequencies_match_means():
    env = envs.Bernoulli({"zero": 0, "low": 0.1, "unit": 1})
    zero_rate_count, low_rate_count, unit_rate_count = sample_run(env, 40_000)[2].sum(0)
    assert env.arms == ["zero", "low", "unit"]
    assert (zero_rate_count, unit_rate_count) == (0, 40_000)
    assert stats.binomtest(low_rate_count, 40_000, 0.1).pvalue > 1e-4


def test_finite_models_samples_one_model_per_episode_by_weight():
    env = envs.FiniteModels([[0.1], [0.2], [0.3]], weights=[3, 0, 1])
    assert len(np.unique(sample_run(env, 70_000)[1])) == 1
    models = [sample_run(env, 1, seed)[1].item() for seed in range(1000)]
    assert set(models) == {0.1, 0.3}
    assert stats.binomtest(models.count(0.3), 1000, 0.25).pvalue > 1e-4


def test_table_shuffles_rows_without_replacement_and_keeps_rewards_aligned():
    X = np.arange(2500.0)[:, None]
    env = envs.Table(X, pl.DataFrame({"up": X[:, 0], "down": -X[:, 0]}), noise=2)
    X[:] = 0
    contexts, means, rewards = sample_run(env, 2500)
    assert env.arms == ["up", "down"]
    assert sorted(contexts[:, 0]) == list(range(2500)) != contexts[:, 0].tolist()
    assert np.array_equal(means, contexts * [1, -1])
    assert stats.kstest((rewards - means)[:, 0], stats.norm(0, 2).cdf).pvalue > 1e-4
    assert not np.array_equal(contexts, sample_run(env, 2500, seed=1)[0])


def test_steps_beyond_row_count_require_resample():
    X, y = [[0], [1], [2]], ["b", "a", "b"]
    with pytest.raises(ValueError, match=r"3 rows of data.*resample=True"):
        bl.compare({"UCB": bl.UCB(2)}, envs.Classification(X, y), 4)
    env = envs.Classification(X, y, resample=True)
    contexts, _, rewards = sample_run(env, 50)
    assert env.arms == ["a", "b"]
    assert np.array_equal(rewards, np.hstack([contexts == 1, contexts != 1]))


def test_synthetic_news_rotates_one_user_per_arm():
    contexts, means, _ = sample_run(envs.SyntheticNews(), 3000)
    users = []
    for a in range(1, 6):
        cos, sin, x = np.cos(a * np.pi / 25), np.sin(a * np.pi / 25), contexts[:, a - 1]
        users.append(x @ [[cos, -sin], [sin, cos]])
        np.testing.assert_allclose(means[:, a - 1], 1 - (x[:, 1] - a / 5 + 0.5) ** 2)
    np.testing.assert_allclose(users, [users[0]] * 5, atol=1e-12)
    assert stats.kstest(users[0] ** 2 @ [1, 4], "uniform").pvalue > 1e-4


def test_related_arms_means_peak_at_one_and_are_smooth():
    _, means, rewards = sample_run(envs.RelatedArms(), 2000)
    assert (means.max(axis=1) > 0.99).all()
    assert len(set(means.argmax(axis=1))) > 20
    assert np.abs(np.diff(means)).max() < 0.13
    assert np.std(rewards - means) == pytest.approx(0.1, rel=0.07)


def test_related_arms_width_scales_best_region():
    wide, narrow = (sample_run(envs.RelatedArms(width=w), 50)[1] for w in (0.25, 0.125))
    np.testing.assert_allclose(narrow, wide**4)


def test_related_arms_accepts_integral_float_count():
    actual, expected = (sample_run(envs.RelatedArms(arms), 5)[1] for arms in (5.0, 5))
    assert np.array_equal(actual, expected)


def test_related_arms_pickled_without_width_has_default():
    env = envs.RelatedArms()
    del env.width
    assert np.array_equal(sample_run(env, 5)[1], sample_run(envs.RelatedArms(), 5)[1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: envs.Bernoulli([0.5, 1.5]), r"position 1 must be in \[0, 1\]"),
        (lambda: envs.Bernoulli([]), "at least 1"),
        (lambda: envs.FiniteModels([0.5, 0.5]), "2-dimensional"),
        (lambda: envs.FiniteModels([[0.5]], [1, 1]), r"1 numbers.*is \[1.0, 1.0\]"),
        (lambda: envs.Panel([[1]], [[1], [2]], [0, 0]), "X must be 2 rows"),
        (lambda: envs.Panel([[1]], [[1]], [0, 0]), "1 rows, but tasks has 2"),
        (lambda: envs.Table([[1]], [[1], [2]]), "X must be 2 rows"),
        (lambda: envs.Table([[1]], [[2]], clicks=True), r"must be in \[0, 1\]"),
        (lambda: envs.Table([[1]], [[1]], clicks=True, noise=1), "not both"),
        (lambda: envs.Classification([[1], [2]], [1, None]), "no label in row 1"),
        (
            lambda: envs.Classification(
                [[1], [2]], pd.Series([1, None], dtype="Int64")
            ),
            "no label in row 1",
        ),
        (lambda: bl.datasets.load("iris"), "the data sets are"),
    ],
)
def test_invalid_arguments_are_rejected(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("name", "shape", "class_count"),
    [
        ("letter", (20_000, 16), 26),
        ("pendigits", (10_992, 16), 10),
        ("Segment", (2310, 19), 7),
    ],
)
def test_datasets_have_expected_shape_and_classes(name, shape, class_count):
    X, y = bl.datasets.load(name)
    counts = np.unique(y, return_counts=True)[1]
    assert (X.shape, len(counts)) == (shape, class_count)
    assert counts.max() < 1.15 * counts.min()
    assert len(envs.Classification(X, y).arms) == class_count
