"""`evaluate` on logs of raw rows."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import bandit_lib as bl
from bandit_lib.experiments.evaluation import METHODS

RNG, ROW_COUNT = np.random.default_rng(0), 1200
FRAME = pd.DataFrame(
    {
        "plan": RNG.choice(["free", "pro", None], ROW_COUNT),
        "store": pd.Categorical(RNG.choice([10, 20, 30], ROW_COUNT)),
        "spend": np.where(RNG.random(ROW_COUNT) < 0.2, np.nan, RNG.random(ROW_COUNT)),
        "is_member": RNG.random(ROW_COUNT) < 0.5,
        "seen": pd.date_range("2026-01-01", periods=ROW_COUNT, freq="h"),
    }
)
IS_PRO = (FRAME.plan == "pro").to_numpy()
MEANS = np.c_[~IS_PRO, IS_PRO] + 2.0 * (FRAME.store == 20).to_numpy()[:, None]
ARMS = RNG.integers(2, size=ROW_COUNT)
REWARDS = RNG.normal(MEANS[np.arange(ROW_COUNT), ARMS], 0.1)
OPTIMAL_VALUE = MEANS.max(axis=1).mean()


class PlanRule:
    def select(self, x):
        return int(x["plan"] == "pro")

    def update(self, arm, reward, x):
        assert list(x) == list(FRAME)


class FrameRule:
    def probabilities(self, X):
        return np.eye(2)[(X.pop("plan") == "pro").astype(int)]


@pytest.fixture(scope="module")
def trained_policy():
    policy = bl.AutoKMTL(2, seed=0)
    policy.update_many(ARMS[:400], REWARDS[:400], FRAME[:400])
    return policy


def evaluate(policy, X, **options):
    return bl.evaluate(policy, ARMS, REWARDS, X, 0.5, level=0.999, **options)


def test_every_method_estimates_true_value(trained_policy):
    for policy in trained_policy, PlanRule():
        result = evaluate(policy, FRAME, method=list(METHODS), steps=150)
        assert set(result) == set(METHODS)
        for estimate in result.values():
            assert estimate.low - 0.05 < OPTIMAL_VALUE < estimate.high + 0.05


def test_reward_model_treats_text_and_integer_codes_as_levels():
    result = evaluate([1, 0], FRAME, method=["direct", "doubly_robust"])
    as_numbers = evaluate([1, 0], FRAME.astype({"store": int}))["doubly_robust"]
    estimate = result["doubly_robust"]
    assert result["direct"].value == pytest.approx(MEANS[:, 0].mean(), abs=0.02)
    assert estimate.high - estimate.low < 0.85 * (as_numbers.high - as_numbers.low)


def test_table_formats_give_same_estimates(trained_policy):
    frame = FRAME.assign(store=FRAME.store.astype(str))
    records = frame.astype(object).where(frame.notna(), None).to_dict("records")
    expected = dict(evaluate(trained_policy, frame, steps=60))
    for X in records, pl.DataFrame(records), frame.to_dict("list"):
        assert dict(evaluate(trained_policy, X, steps=60)) == expected


def test_probabilities_receives_copy_of_original_frame():
    assert evaluate(FrameRule(), FRAME)["ips"] == evaluate(PlanRule(), FRAME)["ips"]
    assert "plan" in FRAME


def test_user_policy_receives_floats_for_numeric_rows():
    class NumericRule:
        def select(self, x):
            assert x.dtype == float
            return int(np.isnan(x[0]))

    estimate = evaluate(NumericRule(), FRAME[["spend", "is_member"]])["ips"]
    is_match = FRAME.spend.isna() == ARMS
    assert estimate.value == pytest.approx(2 * (REWARDS * is_match).mean())


def test_absent_columns_are_missing_values(trained_policy):
    blank = FRAME.assign(plan=None, store=None, is_member=None, seen=None)
    absent, missing = (
        evaluate(trained_policy, X, method="ips") for X in (FRAME[["spend"]], blank)
    )
    assert absent["ips"] == missing["ips"]


def test_raw_contexts_may_differ_between_arms():
    class LabelRule:
        def select(self, x):
            return list(x["label"]).index("best")

        def update(self, arm, reward, x):
            assert x == {"label": "best"}

    X = {"label": np.where(np.c_[~IS_PRO, IS_PRO], "best", "worst")}
    for estimate in evaluate(LabelRule(), X).values():
        assert estimate.low < OPTIMAL_VALUE < estimate.high


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (FRAME.assign(spend=np.inf), "row 0, column 'spend' is infinite"),
        (FRAME.assign(extra="a"), r"unknown features \['extra'\]"),
    ],
)
def test_invalid_column_is_named(trained_policy, X, message):
    with pytest.raises(ValueError, match=message):
        evaluate(trained_policy, X)


NUMBERS = FRAME[["spend", "store"]].astype(float).assign(is_pro=IS_PRO)


@pytest.mark.parametrize(
    ("training_rows", "X"),
    [
        (None, NUMBERS),
        (None, FRAME),
        (NUMBERS[:50], NUMBERS.iloc[:, ::-1]),
        (NUMBERS[:50], NUMBERS[["is_pro", "spend"]]),
        (NUMBERS[:50].astype({"store": "category"}), NUMBERS),
    ],
    ids=["untrained", "raw", "reordered", "absent column", "categorical"],
)
@pytest.mark.parametrize("policy_class", [bl.LinUCB, bl.UCB])
def test_replay_of_library_policy_matches_its_subclass(policy_class, training_rows, X):
    class Subclass(policy_class):
        pass

    policies = policy_class(2), Subclass(2)
    if training_rows is not None:
        for policy in policies:
            policy.update_many(ARMS[:50], REWARDS[:50], training_rows)
    actual, expected = (evaluate(p, X, method="replay", steps=100) for p in policies)
    assert actual["replay"] == expected["replay"]


def test_replay_passes_named_contexts_to_subclass():
    class SegmentUCB(bl.UCB):
        def select(self, x=None, *, allowed=None):
            return int(x["is_pro"])

    estimate = evaluate(SegmentUCB(2), NUMBERS, method="replay")["replay"]
    assert estimate.low < OPTIMAL_VALUE < estimate.high


def test_replay_names_column_with_rejected_missing_value():
    X = NUMBERS.fillna(0)
    X.loc[100, "spend"] = np.nan
    with pytest.raises(ValueError, match="'spend'"):
        evaluate(bl.LinUCB(2, ridge=1), X, method="replay")
