from pathlib import PurePath

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import special, stats

import bandit_lib as bl
from bandit_lib.experiments import envs
from bandit_lib.features import columns

CUSTOMERS = pd.DataFrame(bl.datasets.create_customers(1000))
TABLE = CUSTOMERS[["income", "plan", "last_visit"]]


def sample_frame(env, steps, seed=0):
    X, means, rewards = env.sample(steps, seed)
    return pd.DataFrame(X), means, rewards


def assert_clicks_match_rates(means, rewards):
    assert set(np.unique(rewards)) == {0, 1}
    errors = (rewards - means).sum(axis=0) / np.sqrt((means * (1 - means)).sum(axis=0))
    assert np.abs(errors).max() < 4


def test_customers_have_every_column_type():
    assert {dtype.kind for dtype in CUSTOMERS.dtypes} == set("ifbOM")
    assert CUSTOMERS.total_spend.skew() > 3
    assert CUSTOMERS[["income", "channel"]].isna().any().all()
    assert CUSTOMERS.equals(pd.DataFrame(bl.datasets.create_customers(1000)))


def test_linear_clicks_are_logistic_in_clipped_columns():
    X, means, rewards = sample_frame(envs.Clicks(TABLE), 20_000)
    scores = (X.income - TABLE.income.mean()) / TABLE.income.std(ddof=0)
    design = np.c_[scores.fillna(0).clip(-2.5, 2.5), pd.get_dummies(X.plan)]
    design, logits = design.astype(float), special.logit(means)
    np.testing.assert_allclose(design @ np.linalg.lstsq(design, logits)[0], logits)
    assert special.expit(logits.mean()) == pytest.approx(0.02, rel=0.25)
    assert_clicks_match_rates(means, rewards)


def test_threshold_clicks_give_each_arm_one_quantile_bin():
    env = envs.Clicks(TABLE.dropna(), pattern="threshold", arms=list("abcd"))
    X, means, rewards = sample_frame(env, 10_000)
    ranges = X.income.groupby(means.argmax(axis=1)).agg(["min", "max", "size"])
    ranges = ranges.sort_values("min").to_numpy()
    assert (ranges[:-1, 1] < ranges[1:, 0]).all()
    np.testing.assert_allclose(ranges[:, 2], [2500] * 4, rtol=0.1)
    assert (np.sort(means) == [0.01, 0.01, 0.01, 0.04]).all()
    assert_clicks_match_rates(means, rewards)


def test_interaction_clicks_depend_on_category_and_tercile():
    table = pd.DataFrame({"x": np.arange(90), "group": list("abcde") * 18})
    X, means, _ = sample_frame(envs.Clicks(table, pattern="interaction"), 2000)
    best_arms = pd.Series(means.argmax(axis=1))
    assert (best_arms.groupby([X.x // 30, X.group]).nunique() == 1).all()
    assert best_arms.groupby(X.group).nunique().max() > 1
    assert best_arms.groupby(X.x // 30).nunique().max() > 1


def test_rates_depend_on_variables_of_new_column_type(monkeypatch):
    class PathColumn(columns.ColumnType):
        variables = columns.Variable(), columns.Variable(" (shard)", True, 1, 5)

        @classmethod
        def accepts(cls, value):
            return isinstance(value, PurePath)

        def parse(self, value):
            return float(str(value))

    monkeypatch.setattr(columns, "COLUMN_TYPES", (PathColumn, *columns.COLUMN_TYPES))
    paths = [{"path": PurePath(str(number))} for number in range(90)]
    numbers = [{"x": number, "shard": str(number % 5)} for number in range(90)]
    shards = pd.DataFrame(numbers).astype({"shard": "category"})
    actual, expected = (envs.Clicks(X).sample(200, 0).means for X in (paths, shards))
    assert np.array_equal(actual, expected)


def test_rare_clicks_ignore_context_and_redraw_best_arm():
    env = envs.Clicks(CUSTOMERS, pattern="rare")
    X, means, _ = sample_frame(env, 100)
    assert list(X) == list(CUSTOMERS)[:6]
    assert np.sort(np.unique(means, axis=0)).tolist() == [[0.002] * 4 + [0.004]]
    assert len({env.sample(1, seed).means.argmax() for seed in range(40)}) == 5


def test_abrupt_drift_changes_rates_twice():
    table = pd.DataFrame({"x": np.arange(6.0), "name": "same"})
    X, means, _ = sample_frame(envs.DriftingClicks(table), 4500)
    rows = np.flatnonzero(X.x == 0)
    first, second = rows[1:][np.diff(means[rows, 0]) != 0]
    assert 1200 <= first <= 1850
    assert 2700 <= second <= 3350


def test_gradual_drift_completes_one_cycle():
    table = pd.DataFrame({"x": np.arange(6.0), "name": "same"})
    X, means, rewards = sample_frame(
        envs.DriftingClicks(table, pattern="gradual"), 4500
    )
    rows = np.flatnonzero(X.x == 0)
    design = np.c_[np.cos(2 * np.pi * rows / 4500), np.sin(2 * np.pi * rows / 4500)]
    logits = special.logit(means[rows]) - special.logit(0.15)
    fitted = design @ np.linalg.lstsq(design, logits)[0]
    np.testing.assert_allclose(fitted, logits, atol=1e-9)
    assert logits.std() > 0.1
    assert_clicks_match_rates(means, rewards)


def test_revenue_is_zero_or_log_normal_and_matches_means():
    _, means, rewards = envs.Revenue(TABLE).sample(40_000, 0)
    assert 0.9 < (rewards == 0).mean() < 0.96
    np.testing.assert_allclose(rewards.mean(axis=0), means.mean(axis=0), rtol=0.15)
    logs = np.log(rewards[rewards[:, 0] > 0, 0])
    assert stats.kstest(logs - logs.mean(), stats.norm(0, 1.2).cdf).pvalue > 1e-4


def test_corrupted_has_sentinels_and_outliers_but_clean_means():
    env = envs.Corrupted(TABLE)
    X, means, rewards = sample_frame(env, 30_000)
    sentinel_count, is_outlier = (X.income == 999_999_999).sum(), abs(rewards) > 20
    assert stats.binomtest(sentinel_count, 30_000, 0.001).pvalue > 1e-4
    assert stats.binomtest(is_outlier.sum(), rewards.size, 0.0005).pvalue > 1e-4
    assert (rewards - means)[~is_outlier].std() == pytest.approx(1, rel=0.02)
    np.testing.assert_allclose(means.std(axis=0), 1, rtol=0.05)
    assert set(X.plan) == set(TABLE.plan)
    assert 999_999_999 not in env.X[:, 0].tolist()


def test_table_formats_give_same_problem():
    table = TABLE.drop(columns="last_visit")
    records = table.to_dict("records")
    expected = envs.Clicks(table).sample(50, 0).means
    for X in records, pl.DataFrame(records), table.to_dict("list"):
        assert np.array_equal(envs.Clicks(X).sample(50, 0).means, expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: envs.Clicks(pattern="abrupt"), "pattern must be one of"),
        (lambda: envs.DriftingClicks(pattern="rare"), "pattern must be one of"),
        (lambda: envs.Revenue(CUSTOMERS[["plan"]]), "no continuous column"),
        (lambda: envs.Revenue([1.0, 2.0]), "rows × features"),
        (lambda: envs.Revenue(TABLE.assign(income=np.inf)), "'income' is infinite"),
        (lambda: envs.RelatedArms(width=0), "width must be positive"),
    ],
)
def test_invalid_arguments_are_rejected(call, message):
    with pytest.raises(ValueError, match=message):
        call()
