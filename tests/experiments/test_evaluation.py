import copy
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import bandit_lib as bl
from tests.experiments.logged import (
    FIXED_METHODS,
    SCENARIOS,
    Scenario,
    StaticPolicy,
    contains,
    create_optimal_policy,
    measure_coverage,
    measure_learning_coverage,
)

SKEWED = SCENARIOS["skewed"]
ARMS, REWARDS, X, PROPENSITIES = LOG = SKEWED.sample_log(np.random.default_rng(0))
ROWS, TARGET_ARMS = np.arange(len(X)), np.where(X[:, 0] > 0, 0, 2)
PREDICTIONS = np.random.default_rng(1).random((len(X), 3))
ALWAYS_0 = SimpleNamespace(select=lambda x: 0)
NAMES = np.array(["a", "b", "c"])


def compute_min_coverage(log_count):
    """Return the 0.1% quantile of the observed coverage of a 95% interval."""
    return stats.binom.ppf(0.001, log_count, 0.95) / log_count


def compute_doubly_robust(weights):
    residuals = REWARDS - PREDICTIONS[ROWS, ARMS]
    return np.mean(PREDICTIONS[ROWS, TARGET_ARMS] + weights * residuals)


def replace_entry(column, row, value):
    column = column.astype(object)
    column[row] = value
    return column


class SoftmaxPolicy:
    """A user-defined stochastic policy that states its probabilities."""

    def probabilities(self, X, allowed=None):
        scores = np.exp(X * [2, 0, -2])
        if allowed is not None:
            scores *= [[arm in row for arm in range(3)] for row in allowed]
        return scores / scores.sum(axis=1, keepdims=True)

    def select(self, x):
        raise AssertionError("select must not be sampled if probabilities exists")


TABLE = SoftmaxPolicy().probabilities(X)


# Point estimates


def test_estimates_match_formulas():
    w = (TARGET_ARMS == ARMS) / PROPENSITIES
    result = bl.evaluate(create_optimal_policy(), *LOG, predictions=PREDICTIONS)
    assert list(result) == ["replay", *FIXED_METHODS]
    assert result["ips"].value == pytest.approx(np.mean(w * REWARDS))
    assert result["self_normalised"].value == pytest.approx(w @ REWARDS / w.sum())
    assert result["doubly_robust"].value == pytest.approx(compute_doubly_robust(w))
    assert result["ips"].effective_size == pytest.approx(w.sum() ** 2 / (w @ w))
    assert result.logged.value == pytest.approx(REWARDS.mean())


@pytest.mark.parametrize("policy", [SoftmaxPolicy(), TABLE, TABLE.tolist()])
def test_stated_probabilities_give_formula_value_for_every_seed(policy):
    expected = np.mean(TABLE[ROWS, ARMS] / PROPENSITIES * REWARDS)
    for seed in range(2):
        result = bl.evaluate(policy, *LOG, seed=seed)
        assert list(result) == FIXED_METHODS
        assert result["ips"].value == pytest.approx(expected)


def test_probabilities_method_receives_allowed():
    table = SoftmaxPolicy().probabilities(X, [[0, 2]] * len(X))
    result = bl.evaluate(SoftmaxPolicy(), *LOG, allowed=[0, 2])
    assert dict(result) == dict(bl.evaluate(table, *LOG))


@pytest.mark.parametrize("convert", [dict, pd.Series])
def test_single_row_of_probabilities_applies_to_every_row(convert):
    policy = convert({"c": 0.5, "a": 0.3, "b": 0.2})
    expected = np.mean(np.take([0.3, 0.2, 0.5], ARMS) / PROPENSITIES * REWARDS)
    result = bl.evaluate(policy, NAMES[ARMS], *LOG[1:])
    assert result["ips"].value == pytest.approx(expected)


def test_reward_model_narrows_interval_and_is_cross_fitted():
    rng = np.random.default_rng(0)
    arms, X = rng.integers(2, size=600), rng.normal(size=(600, 250))
    rewards = 1000 + 5 * X[:, 0] + arms + rng.normal(size=600)
    result = bl.evaluate(ALWAYS_0, arms, rewards, X[:, :2], 0.5)
    ips, normalised, robust = (e.high - e.low for e in result.values())
    assert robust < 0.85 * normalised < ips / 10
    # With this many noise features, in-sample residuals would be close to 0.
    estimate = bl.evaluate(ALWAYS_0, arms, rewards, X[:, 1:], 0.5)["doubly_robust"]
    assert estimate.high - estimate.low > 0.95 * normalised


# Intervals


def test_large_log_with_no_weight_deficit_gives_normal_interval():
    rng = np.random.default_rng(0)
    arms, rewards = np.arange(100_000) % 2, rng.random(100_000) < 0.4
    result = bl.evaluate([1, 0], arms, rewards, None, 0.5, method="ips", level=0.9)
    terms = 2 * rewards * (arms == 0)
    expected = stats.norm.interval(0.9, terms.mean(), stats.sem(terms))
    assert result["ips"][1:3] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("scenario", SCENARIOS.values(), ids=SCENARIOS)
def test_intervals_cover_true_value(scenario):
    assert min(measure_coverage(scenario, 100).values()) >= compute_min_coverage(100)


def test_intervals_are_not_much_wider_than_sampling_error():
    rng, policy = np.random.default_rng(0), create_optimal_policy()
    logs = (SKEWED.sample_log(rng) for _ in range(100))
    results = [bl.evaluate(policy, *log, method=FIXED_METHODS) for log in logs]
    for method in FIXED_METHODS:
        value, low, high, _ = np.transpose([result[method] for result in results])
        assert np.mean(high - low) < 1.5 * 2 * 1.96 * value.std()


def test_intervals_cover_on_logs_of_learning_policy():
    rng, means, hits = np.random.default_rng(0), [0.3, 0.5, 0.7], []
    for seed in range(60):
        logger, batches = bl.Thompson(3, explore=0.3, seed=seed), []
        for _ in range(25):
            probabilities = logger.probabilities(1)[0]
            arms = rng.choice(3, 20, p=probabilities)
            rewards = rng.random(20) < np.take(means, arms)
            batches.append((arms, rewards, probabilities[arms]))
            logger.update_many(arms, rewards)
        arms, rewards, propensities = map(np.concatenate, zip(*batches, strict=True))
        result = bl.evaluate(ALWAYS_0, arms, rewards, None, propensities)
        hits.append([contains(result[method], 0.3) for method in FIXED_METHODS])
    assert np.mean(hits, axis=0).min() >= compute_min_coverage(60)


def test_arm_with_no_clicks_has_positive_upper_bound():
    result = bl.evaluate(ALWAYS_0, [0, 1] * 100, [0, 1] * 100, None, 0.5)
    assert result["ips"][:3] == pytest.approx((0, 0, 1.96**2 / 100), abs=1e-4)
    result = bl.evaluate(ALWAYS_0, [0, 1] * 100, [1] + [0] * 199, None, 0.5)
    assert [estimate.low for estimate in result.values()] == [0, 0, 0]


def test_negative_doubly_robust_value_is_clipped_to_zero():
    arms, clicks = [0] * 110 + [1] * 90, [0] * 199 + [1]
    predictions = np.full((200, 2), 0.1)  # the formula gives 0.1 - 1.1 × 0.1
    result = bl.evaluate(ALWAYS_0, arms, clicks, None, 0.5, predictions=predictions)
    value, low, high, _ = result["doubly_robust"]
    assert value == low == 0 < high


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 2**32),
    bounds=st.sampled_from([(0, 1), (1, 5), (-3, -2), (1000, 1001)]),
    rates=st.tuples(*[st.sampled_from([0, 0.005, 0.5, 1])] * 2),
    bias=st.sampled_from([0, -2, 2]),
    runs=st.sampled_from([1, 5]),
)
def test_estimates_stay_in_reward_range_with_positive_width(
    seed, bounds, rates, bias, runs
):
    rng, (minimum, maximum) = np.random.default_rng(seed), bounds
    arms = np.append(rng.integers(2, size=298), [1, 1])
    clicks = np.append(rng.random(298) < np.take(rates, arms[:-2]), [False, True])
    predictions = np.tile(np.interp(rates, (0, 1), bounds) + bias, (300, 1))
    result = bl.evaluate(
        SimpleNamespace(select=lambda x: 0, update=lambda *row: None),
        *(arms, np.where(clicks, maximum, minimum), None, 0.5),
        method=["replay", *FIXED_METHODS, "shrinkage", "direct"],
        predictions=predictions,
        runs=runs,
    )
    for value, low, high, _ in (result.logged, *result.values()):
        assert minimum <= low <= value <= high <= maximum
        assert high - low > 1e-3


# Gaps in support


@pytest.mark.parametrize("arm_count", [2, 3])
@pytest.mark.parametrize(("rate", "gap_reward"), [(0.4, 0), (0.4, 1), (0.9, 0)])
def test_intervals_cover_if_target_arm_is_sometimes_unavailable(
    arm_count, rate, gap_reward
):
    rng, hits = np.random.default_rng(0), []
    policy = SimpleNamespace(select=lambda x: 0, update=lambda *row: None)
    for _ in range(50):
        in_gap = rng.random(4000) < 0.1
        arms = rng.integers(1 * in_gap, arm_count)
        rewards = np.where(in_gap, gap_reward, rng.random(4000) < rate)
        result = bl.evaluate(policy, arms, rewards, None, 1 / (arm_count - in_gap))
        assert not result.omitted
        hits.append(
            [contains(e, 0.9 * rate + 0.1 * gap_reward) for e in result.values()]
        )
    assert np.mean(hits, axis=0).min() >= compute_min_coverage(50)


def test_mass_on_unlogged_arm_widens_interval_by_reward_range():
    arms, rewards = np.arange(40_000) % 2, np.arange(40_000) // 2 % 5 == 0
    result = bl.evaluate([0.45, 0.45, 0.1], arms, rewards, None, 0.5)
    assert "do not account for 10.0% of the policy's decisions" in result.notes[0]
    for estimate in result.values():  # arm 2 may earn 0 or 1
        assert contains(estimate, 0.18) and contains(estimate, 0.28)
        assert estimate.high - estimate.low < 0.125


def test_unavailable_and_removed_arms_are_excluded():
    rng = np.random.default_rng(0)
    allowed = [[0, 1], [1, 2]] * 1000
    arms, policy = np.array([rng.choice(pair) for pair in allowed]), bl.UCB(3)
    policy.update_many([0, 1, 2] * 50, [0, 1, 2] * 50)
    with pytest.raises(ValueError, match=r"weights average 0\.6\d instead"):
        bl.evaluate(bl.UCB(3), arms, arms, None, 0.5, method="ips")
    result = bl.evaluate(policy, arms, arms, None, 0.5, allowed=allowed, level=0.999)
    assert all(contains(estimate, 1.5) for estimate in result.values())
    policy.remove_arm(2)
    arms = rng.integers(3, size=900)
    result = bl.evaluate(policy, arms, arms, None, 1 / 3, level=0.999)
    assert all(contains(estimate, 1) for estimate in result.values())


# Extreme weights


@pytest.mark.parametrize("outlier_count", [1, 5])
def test_shrinkage_clips_extreme_weights_and_names_rows(outlier_count):
    weights = (TARGET_ARMS == ARMS) / PROPENSITIES
    rows = np.flatnonzero(weights)[3 : 3 + outlier_count]
    log = ARMS, REWARDS, X, replace_entry(PROPENSITIES, rows, 1e-6)
    result = bl.evaluate(StaticPolicy(), *log, predictions=PREDICTIONS)
    assert list(result) == ["replay", "shrinkage"]
    assert result.clipped_rows == tuple(rows)
    assert result["shrinkage"].value == pytest.approx(compute_doubly_robust(weights))
    description = f"row {rows[0]} (propensity 1e-06, weight 1,000,000.0)"
    assert description in result.notes[0]
    assert description in result.omitted["ips"]
    with pytest.raises(ValueError, match=f"method='shrinkage'.* row {rows[0]} "):
        bl.evaluate(StaticPolicy(), *log, method="ips")


def test_shrinkage_equals_doubly_robust_if_weights_are_equal():
    result = bl.evaluate(StaticPolicy(), *LOG, method=["doubly_robust", "shrinkage"])
    assert result["shrinkage"] == result["doubly_robust"]
    assert result.clipped_rows == result.notes == ()


# The direct method


def test_log_without_propensities_gives_labelled_direct_estimate():
    result = bl.evaluate(TABLE, ARMS, REWARDS, predictions=PREDICTIONS)
    assert list(result) == ["direct"]
    assert result["direct"].value == pytest.approx(np.sum(TABLE * PREDICTIONS) / len(X))
    assert "model only" in str(result) and "uses no propensities" in result.notes[0]


def test_direct_estimate_uses_cross_fitted_model_by_default():
    log = Scenario(6000, explore=0.5).sample_log(np.random.default_rng(0))
    estimate = bl.evaluate(create_optimal_policy(), *log[:3])["direct"]
    assert estimate.value == pytest.approx(0.55, abs=0.04)
    assert contains(estimate, 0.55) and estimate.high - estimate.low < 0.1


def test_direct_interval_widens_if_log_contradicts_or_cannot_test_model():
    arms, rewards = [0, 1] * 500, [1, 0, 0, 0] * 250
    options = {"predictions": np.full((1000, 3), 0.9)}
    contradicted = bl.evaluate([1, 0, 0], arms, rewards, **options)["direct"]
    assert contradicted.value == pytest.approx(0.9) and contains(contradicted, 0.5)
    untested = bl.evaluate([0, 0, 1], arms, rewards, **options)["direct"]
    assert untested == pytest.approx((0.9, 0, 1, 0))


# Replay


def test_interval_between_runs_covers_online_value():
    assert measure_learning_coverage(60) >= compute_min_coverage(60)


def test_interval_between_runs_covers_rare_clicks_on_many_arms():
    rng, estimates = np.random.default_rng(0), []
    policy = SimpleNamespace(select=lambda x: 0, update=lambda *row: None)
    for _ in range(30):
        log = rng.integers(34, size=10_000), rng.random(10_000) < 0.005, None, 1 / 34
        estimates.append(bl.evaluate(policy, *log, method="replay", runs=10)["replay"])
    assert any(estimate.value == 0 for estimate in estimates)
    assert all(contains(estimate, 0.005) for estimate in estimates)


def test_replay_of_skewed_log_matches_online_value():
    rng, means, logging = np.random.default_rng(0), [0.2, 0.8], np.array([0.9, 0.1])
    arms = rng.choice(2, 40_000, p=logging)
    rewards, policy = rng.random(40_000) < np.take(means, arms), bl.UCB(2)
    regret = bl.compare({"": policy}, bl.envs.Bernoulli(means), 50, runs=400, seed=0)
    online_value = 0.8 - regret.final("").mean() / 50
    estimate = bl.evaluate(
        policy, arms, rewards, None, logging[arms], steps=50, runs=40, level=0.999
    )["replay"]
    assert contains(estimate, online_value)
    assert estimate.value == pytest.approx(online_value, abs=0.04)
    assert estimate.effective_size == 50 * 40


def test_replay_corrects_for_logging_policy():
    rng, logging = np.random.default_rng(0), np.array([0.9, 0.1])
    arms = rng.choice(2, 10_000, p=logging)
    # The uniform policy earns 0.5. Accepting every matching row would give 0.1.
    result = bl.evaluate(bl.UCB(2, explore=1), arms, arms, None, logging[arms])
    assert result["replay"].value == pytest.approx(0.5, abs=0.05)
    assert result["replay"].effective_size == pytest.approx(1000, rel=0.1)


def test_replay_stops_at_decision_limit_unless_steps_is_given():
    arms = np.random.default_rng(0).integers(2, size=100_000)
    log = arms, arms, np.ones((100_000, 1)), 0.5
    estimates = [
        bl.evaluate(StaticPolicy(), *log, method="replay", steps=steps)["replay"]
        for steps in (None, 10**9)
    ]
    sizes = [estimate.effective_size for estimate in estimates]
    assert sizes == [np.sum(arms[:30_000] == 0), np.sum(arms == 0)]
    assert estimates[0].high < 0.01  # unscanned rows are not missing mass


def test_replay_is_independent_of_logging_policy_with_same_seed():
    logger = bl.UCB(2, explore=1, seed=0)
    arms = [logger.select() for _ in range(1000)]
    result = bl.evaluate(bl.UCB(2, explore=1, seed=0), arms, arms, None, 0.5)
    assert result["replay"].effective_size == pytest.approx(500, abs=60)


# Labels


def create_labelled_arguments():
    """Return every per-row argument of `evaluate` as pandas objects with one index."""
    index, mask = [f"visit{row}" for row in ROWS], np.ones(TABLE.shape, bool)
    mask[(ROWS % 2 == 0) & (ARMS != 1), 1] = False
    table = TABLE * mask / np.sum(TABLE * mask, axis=1, keepdims=True)
    series = {"arms": NAMES[ARMS], "rewards": REWARDS, "propensities": PROPENSITIES}
    tables = {"policy": table, "predictions": PREDICTIONS, "allowed": mask}
    return {
        **{name: pd.Series(data, index) for name, data in series.items()},
        **{name: pd.DataFrame(data, index, NAMES) for name, data in tables.items()},
        "X": pd.DataFrame(X, index, ["x"]),
    }


ARM_TABLES = ["policy", "predictions", "allowed"]
PER_ROW_ARGUMENTS = ["rewards", "propensities", "X", *ARM_TABLES]


@pytest.mark.parametrize("name", PER_ROW_ARGUMENTS)
def test_rows_are_matched_by_index(name):
    arguments = create_labelled_arguments()
    if name == "X":
        del arguments["predictions"]  # so that the reward model reads X
    expected = dict(bl.evaluate(**arguments))
    arguments[name] = arguments[name].sample(frac=1, random_state=0)
    assert dict(bl.evaluate(**arguments)) == expected
    arguments[name] = arguments[name].rename(index={"visit7": "other"})
    with pytest.raises(ValueError, match=rf"arms and {name} .*\['other'\]"):
        bl.evaluate(**arguments)


@pytest.mark.parametrize("name", ARM_TABLES)
@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        lambda frame: frame.to_dict("list"),
        lambda frame: frame.to_dict("records"),
        lambda frame: pl.DataFrame(frame.to_dict("list")),
    ],
    ids=["pandas", "columns", "records", "polars"],
)
def test_arm_columns_are_matched_by_label(name, convert):
    arguments = create_labelled_arguments()
    expected, frame = bl.evaluate(**arguments), arguments[name]
    result = bl.evaluate(**arguments | {name: convert(frame[["c", "a", "b"]])})
    np.testing.assert_allclose(list(result.values()), list(expected.values()))
    with pytest.raises(ValueError, match="'b'"):
        bl.evaluate(**arguments | {name: convert(frame.rename(columns={"b": "B"}))})


def test_result_of_probabilities_method_is_matched_by_label():
    frame = pd.DataFrame(TABLE, columns=NAMES)[["c", "a", "b"]]
    result = bl.evaluate(
        SimpleNamespace(probabilities=lambda X: frame), NAMES[ARMS], *LOG[1:]
    )
    np.testing.assert_allclose(result["ips"], bl.evaluate(TABLE, *LOG)["ips"])


# Input and output


def test_features_are_matched_by_name_and_results_are_reproducible():
    features = np.column_stack([X, X**2])
    policy = bl.LinUCB(NAMES, seed=0)
    policy.update_many(
        NAMES[ARMS], REWARDS, pd.DataFrame(features, columns=["x", "x2"])
    )
    expected = dict(bl.evaluate(policy, NAMES[ARMS], REWARDS, features, PROPENSITIES))
    log = {"arm": NAMES[ARMS], "r": REWARDS, "p": PROPENSITIES}
    log |= {"x2": features[:, 1], "x": X[:, 0]}
    for frame in (pd.DataFrame(log), pl.DataFrame(log)):
        columns = frame["arm"], frame["r"], frame[["x2", "x"]], frame["p"]
        assert dict(bl.evaluate(policy, *columns)) == expected
    numeric_policy = bl.KMTLUCB(
        NAMES, kernel=bl.RBF(1), similarity="independent", ridge=1, bonus=1
    )
    numeric_policy.update(NAMES[0], 1, {"x": 0, "x2": 0})
    with pytest.raises(ValueError, match=r"lacks the features \['x'\]"):
        bl.evaluate(numeric_policy, frame["arm"], frame["r"], frame[["x2"]], frame["p"])
    with pytest.raises(ValueError, match="had no names"):
        bl.evaluate(
            create_optimal_policy(), ARMS, REWARDS, {"x": X[:, 0]}, PROPENSITIES
        )


def test_per_arm_contexts():
    rng = np.random.default_rng(0)
    X, arms = rng.random((1500, 3, 1)), rng.integers(3, size=1500)
    rewards, policy = X[np.arange(1500), arms, 0], bl.LinUCB(3, bonus=0, ridge=1e-6)
    policy.update_many([0, 1, 2] * 2, [0] * 3 + [1] * 3, [[0]] * 3 + [[1]] * 3)
    for estimate in bl.evaluate(policy, arms, rewards, X, 1 / 3, level=0.999).values():
        assert contains(estimate, 0.75)  # the expected maximum of three uniform numbers


def test_user_policy_and_log_are_not_modified():
    class MutatingPolicy(StaticPolicy):
        call_count = 0

        def select(self, x):
            self.call_count += 1
            arm, x[0] = super().select(x), 0
            return arm

    policy, original = MutatingPolicy(), copy.deepcopy(LOG)
    assert dict(bl.evaluate(policy, *LOG)) == dict(bl.evaluate(StaticPolicy(), *LOG))
    assert policy.call_count == 0
    assert all(map(np.array_equal, LOG, original, strict=True))
    assert list(bl.evaluate(ALWAYS_0, *LOG)) == FIXED_METHODS


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"propensities": 1}, "no exploration"),
        ({"propensities": None, "method": "ips"}, "propensities is missing"),
        ({"propensities": replace_entry(PROPENSITIES, 7, 0)}, "at row 7 is 0"),
        (
            {"propensities": replace_entry(PROPENSITIES, 7, 90)},
            r"7 must be in \[0, 1\]",
        ),
        (
            {"propensities": PROPENSITIES / 3},
            r"average [23]\.\d\d instead of 1.* row \d",
        ),
        ({"propensities": 1 / 3}, r"weights average 0\.1\d instead of 1"),
        ({"propensities": np.where(X[:, 0] > 0.3, 1, PROPENSITIES)}, "propensity of 1"),
        ({"propensities": PROPENSITIES[1:]}, "2000 rows, but propensities has 1999"),
        ({"arms": ARMS % 2}, "arm 2, which never occurs in the log"),
        ({"arms": replace_entry(ARMS, 5, "z")}, "unknown arm 'z' in row 5"),
        ({"arms": []}, "rows in the log must be at least 1"),
        ({"rewards": np.ones(2000)}, "every reward in the log is 1"),
        ({"rewards": replace_entry(REWARDS, 3, None)}, "rewards at row 3 is NaN"),
        ({"X": X[:, 0]}, "X must be 2000 rows × features"),
        ({"X": None}, "is missing"),
        ({"predictions": np.ones((2000, 2))}, "2000 rows × 3 arms"),
        ({"method": "dr"}, "method must be one or more of"),
        ({"level": 95}, "such as 0.95"),
        ({"policy": SimpleNamespace(select=lambda x: 9)}, "select returned 9"),
        ({"policy": TABLE[1:]}, "2000 rows × 3 arms"),
        ({"policy": TABLE / 2}, "sum to 0.5 in row 0"),
        ({"policy": [1.5, -0.5, 0]}, r"must be in \[0, 1\]"),
        (
            {"policy": TABLE, "allowed": [0, 1]},
            "arm 2 in row 0, where it is not allowed",
        ),
        ({"policy": TABLE, "arms": NAMES[ARMS]}, "no arm labels"),
        ({"policy": SoftmaxPolicy(), "arms": ARMS + 1}, "no arm labels"),
    ],
)
def test_invalid_input_raises_value_error(overrides, message):
    log = {"arms": ARMS, "rewards": REWARDS, "X": X, "propensities": PROPENSITIES}
    with pytest.raises(ValueError, match=message):
        bl.evaluate(**{"policy": create_optimal_policy(), **log, **overrides})


def test_short_log_and_invalid_policy_are_rejected():
    with pytest.raises(ValueError, match="effective sample size is"):
        bl.evaluate(create_optimal_policy(), *(column[:60] for column in LOG))
    with pytest.raises(TypeError, match=r"pass its new_task\(\)"):
        bl.evaluate(bl.BayesTransfer(3), *LOG)
    for policy in (ALWAYS_0, pl.DataFrame(TABLE)):  # Polars has select and update
        with pytest.raises(TypeError, match="needs a policy with select and update"):
            bl.evaluate(policy, *LOG, method="replay")


def test_result_reports_omitted_methods_and_escapes_arm_names():
    policy = bl.Thompson(["a", "b", "<b>$x_1$"])
    policy.update_many(["a", "<b>$x_1$"] * 50, [1, 0] * 50)
    policy.update_many(["b"] * 50, [0] * 50)
    log = ["a", "b"] * 100, [1, 0, 0, 0] * 50, None, 0.5
    result = bl.evaluate(policy, *log)
    assert list(result) == FIXED_METHODS
    lines, html = str(result).splitlines(), result._repr_html_()
    assert lines[2].split()[:3] == ["ips", "fixed", "0.5000"]
    assert lines[5].startswith("No replay: the policy may play arm '<b>$x_1$'")
    assert "<b>" not in html
    assert "<code>No replay: the policy may play arm &#x27;&lt;b&gt;$x_1$" in html
    with pytest.raises(KeyError, match="which never occurs in the log"):
        result["replay"]
    with pytest.raises(ValueError, match="which never occurs in the log"):
        bl.evaluate(policy, *log, method="replay")


@pytest.mark.parametrize(
    "arms", [np.arange(1000) % 5, np.arange(1000) // 200], ids=["periodic", "sorted"]
)
def test_doubly_robust_is_unbiased_for_any_row_order(arms):
    rng, means = np.random.default_rng(0), np.where(arms == 0, 0.6, 0.1)
    results = [
        bl.evaluate([1, 0, 0, 0, 0], arms, rng.binomial(1, means), None, 0.2, seed=rng)
        for _ in range(100)
    ]
    estimates = [result["doubly_robust"] for result in results]
    assert np.mean([e.value for e in estimates]) == pytest.approx(0.6, abs=0.015)
    assert np.mean([contains(e, 0.6) for e in estimates]) >= compute_min_coverage(100)


def test_reward_model_learns_every_position_of_flat_log_without_slates():
    rng, positions = np.random.default_rng(0), np.arange(5000) % 5
    arms = np.concatenate([rng.permutation(5) for _ in range(1000)])
    means = np.array([0.8, 0.4, 0.2, 0.1, 0.05])[positions]
    policy, rewards = np.eye(5)[positions], rng.binomial(1, means)
    result = bl.evaluate(policy, arms, rewards, positions=positions)
    assert result["direct"].value == pytest.approx(means.mean(), abs=0.04)


def test_replay_is_returned_by_default_if_only_fixed_policy_lacks_support():
    rng, is_forced = np.random.default_rng(0), np.arange(1000) % 4 == 0
    arms = np.where(is_forced, 0, rng.integers(2, size=1000))
    log = arms, rng.binomial(1, 0.2 + 0.5 * arms), None, np.where(is_forced, 1, 0.5)
    policy = bl.UCB(2)
    policy.update_many([0, 1] * 50, [0, 1] * 50)
    result = bl.evaluate(policy, *log)
    assert dict(result) == dict(bl.evaluate(policy, *log, method="replay"))
    assert list(result.omitted) == FIXED_METHODS
    with pytest.raises(ValueError, match="rows with no exploration"):
        bl.evaluate([0, 1], *log)
