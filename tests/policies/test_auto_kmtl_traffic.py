"""AutoKMTL on raw rows, rare clicks, outliers, drift and changing catalogues."""

import datetime as dt
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest

import bandit_lib as bl


def create_raw_log(row_count=1500):
    """Return a log in which "sms" pays on phones and in the evening."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "device": rng.choice(["phone", "<b>desk$top$", None], row_count),
            "income": np.where(
                rng.random(row_count) < 0.2, np.nan, rng.lognormal(9, 2, row_count)
            ),
            "user": [f"u{index}" for index in range(row_count)],
            "seen": pd.date_range("2026-01-01", periods=row_count, freq="37min"),
        }
    )
    arms = rng.choice(["email", "sms"], row_count)
    advantage = 2.0 * (X["device"] == "phone") + (X["seen"].dt.hour >= 18) - 1.5
    return arms, (arms == "sms") * advantage + rng.normal(0, 0.3, row_count), X


@pytest.fixture(scope="module")
def raw_policy():
    policy = bl.AutoKMTL(["email", "sms"], seed=0)
    policy.update_many(*create_raw_log())
    return policy


def test_raw_row_predictions_are_equal_across_containers(raw_policy):
    X = create_raw_log()[2][:20]
    records = X.astype(object).where(X.notna(), None).to_dict("records")
    expected = np.array(raw_policy.predict_many(X))
    for table in (records, pl.DataFrame(records)):
        np.testing.assert_allclose(raw_policy.predict_many(table), expected, atol=1e-9)
    np.testing.assert_allclose(
        raw_policy.predict(records[3]), expected[:, 3], atol=1e-9
    )


def test_date_is_periodic_and_never_extrapolated(raw_policy):
    def predict_advantage(seen):
        return np.diff(
            raw_policy.predict({"device": "phone", "seen": seen}).mean
        ).item()

    evening, later = dt.datetime(2026, 6, 1, 21), dt.timedelta(weeks=500)
    assert predict_advantage(evening) == pytest.approx(1.5, abs=0.2)
    assert predict_advantage(evening.replace(hour=9)) == pytest.approx(0.5, abs=0.2)
    assert predict_advantage(evening + later) == predict_advantage(evening)


def test_explain_ranks_columns_and_shows_each_arms_response(raw_policy):
    explanation = raw_policy.explain()
    assert list(explanation.effects)[:2] == ["device", "seen (hour)"]
    device = explanation.effects["device"]
    advantages = dict(
        zip(device.values, np.diff(device.responses).ravel(), strict=True)
    )
    assert advantages == pytest.approx(
        {"phone": 0.75, "<b>desk$top$": -1.25, None: -1.25}, abs=0.2
    )
    assert explanation.effects["income"].importance < 0.1 * device.importance
    assert "sms at phone" in repr(explanation)
    assert "<b>" not in explanation._repr_html_()
    figure = explanation.plot()
    assert not any(label.get_parse_math() for label in figure.axes[0].get_xticklabels())
    plt.close(figure)
    with pytest.raises(ValueError, match="at least one reward"):
        bl.AutoKMTL(2).explain()


@pytest.mark.parametrize(("feature", "factor"), [(9999, 1), (None, 1e6)])
def test_predictions_recover_after_one_corrupt_value(feature, factor):
    rng, policy, is_correct = np.random.default_rng(0), bl.AutoKMTL(2, seed=0), []
    for step, x in enumerate(rng.normal(size=1000)):
        context = [feature if feature and step == 10 else x]
        arm = policy.select(context)
        reward = 5 + x * (2 * arm - 1) + 0.5 * rng.normal()
        policy.update(arm, reward * (factor if step == 10 else 1), context)
        is_correct.append(arm == (x > 0))
    assert np.mean(is_correct[500:]) > 0.93


def play_batches(policy, draw_rewards, batch_count, batch_size=200, seed=1):
    """Return the arms played, as batches × rounds, on contexts that are noise."""
    rng, played = np.random.default_rng(seed), []
    for batch in range(batch_count):
        X = rng.normal(size=(batch_size, 2))
        played.append(arms := np.array(policy.select_many(X)))
        policy.update_many(arms, draw_rewards(arms, batch, rng), X)
    return np.array(played)


@pytest.mark.parametrize("noise_std", [0, 0.1])
def test_arm_with_rare_large_payoffs_is_found(noise_std):
    def draw_rewards(arms, batch, rng):
        rewards = np.where(arms, 100.0 * (rng.random(len(arms)) < 0.02), 1.0)
        return rewards + rng.normal(0, noise_std, len(arms))

    # One run in eight sees no payoff in its first hundred pulls, and so has no evidence.
    shares = [
        play_batches(bl.AutoKMTL(2, seed=0), draw_rewards, 90, seed=seed)[-15:].mean()
        for seed in range(5)
    ]
    assert np.median(shares) > 0.8


@pytest.mark.parametrize("half_life", [None, 300])
def test_swapped_click_rates_are_followed(half_life):
    def draw_rewards(arms, batch, rng):
        return rng.random(len(arms)) < np.where(arms == (batch >= 60), 0.7, 0.3)

    played = play_batches(
        bl.AutoKMTL(2, half_life=half_life, seed=0), draw_rewards, 80, 50
    )
    assert played[40:60].mean() < 0.2
    assert played[70:].mean() > 0.8


def test_rare_clicks_have_valid_predictions_and_calibrated_widths():
    rng, policy = np.random.default_rng(0), bl.AutoKMTL(2, seed=0)
    X, arms = rng.lognormal(size=(50_000, 3)), rng.integers(2, size=50_000)
    policy.update_many(arms, rng.random(50_000) < 0.001 * (1 + arms), X)
    mean, width = policy.predict_many(X[:500])
    assert mean.min() > 0
    assert np.mean(np.abs(mean - [0.001, 0.002]) < 2.5 * width) > 0.85
    assert width.mean() < 0.001


def test_single_and_batch_updates_agree_at_nearly_equal_points():
    rng = np.random.default_rng(0)
    segments, arms = rng.integers(2, size=(2, 1000))
    X, rewards = 1 + 1e-6 * segments[:, None], 1.0 * (arms == segments)
    batch, single = bl.AutoKMTL(2, seed=0), bl.AutoKMTL(2, seed=0)
    batch.update_many(arms, rewards, X)
    for row in zip(arms, rewards, X, strict=True):
        single.update(*row)
    for policy in (batch, single):
        np.testing.assert_allclose(
            policy.predict_many([[1], [1 + 1e-6]]).mean, np.eye(2), atol=0.02
        )


def test_new_arm_selection_rate_is_bounded_while_rewards_are_pending():
    rates, policy = np.array([0.05, 0.04, 0.03]), bl.AutoKMTL(3, seed=0)
    play_batches(policy, lambda arms, _, rng: rng.random(len(arms)) < rates[arms], 50)
    policy.add_arm(3)
    arms, propensities = np.transpose([policy.decide([0, 0]) for _ in range(2000)])
    assert 0.01 < np.mean(arms == 3) < 0.5
    assert propensities.max() < 1


def test_churn_keeps_state_bounded_and_keeps_the_shared_model():
    rng = np.random.default_rng(0)
    prices = rng.uniform(-1, 1, 1510)
    policy = bl.AutoKMTL(10, [{"price": price} for price in prices[:10]], seed=0)
    for arm in range(10, len(prices)):
        policy.add_arm(arm, {"price": prices[arm]})
        if arm < 600:
            x = rng.uniform(-1, 1)
            policy.update(arm, x * prices[arm] + rng.normal(0, 0.1), [x])
        policy.remove_arm(arm - 10)
    assert policy.n_slots <= 210
    policy.update(0, 1.0, [0.0])
    policy.update_many(
        [1509] * 400, np.zeros(400), np.zeros((400, 1))
    )  # forces a refit
    assert len(policy._model.estimator.weights) <= 12
    np.testing.assert_allclose(
        policy.predict([0.8]).mean, 0.8 * prices[-10:], atol=0.15
    )


@pytest.mark.parametrize("is_per_arm", [False, True])
@pytest.mark.parametrize("has_arm_features", [False, True])
def test_compiled_predictor_matches_the_general_model(has_arm_features, is_per_arm):
    rng = np.random.default_rng(0)
    Z, X = rng.normal(size=(12, 2)), rng.normal(size=(4000, 3))
    arms = rng.integers(12, size=len(X))
    means = X[:, 0] * Z[arms, 0] + np.abs(X[:, 1]) + (X[:, 2] > 0) * (arms % 2)

    class AdditiveOnly(bl.AutoKMTL):
        config = replace(bl.AutoKMTL.config, structures=())

    policy = AdditiveOnly(12, Z if has_arm_features else None, seed=0)
    policy.update_many(arms, rng.normal(means), X)
    policy.add_arm(12, [0.5, -1] if has_arm_features else None)
    policy.select(X[0])  # the predictor that this caches must see the next update
    policy.update(3, 5.0, X[0])
    model, allowed = policy._model, np.array([0, 3, 7, 12])
    contexts = rng.normal(size=(70, 4 if is_per_arm else 1, 3))
    (V,) = model.iterate_variables(contexts, allowed)
    np.testing.assert_allclose(
        model.predict_additive(contexts, allowed),
        model.estimator.predict_latent(V, model.heads[allowed]),
        atol=1e-10,
    )


def count_label_mistakes(policy, X, labels):
    mistake_count = 0
    for rows in np.arange(len(X)).reshape(-1, 10):
        arms = policy.select_many(X[rows])
        policy.update_many(arms, arms == labels[rows], X[rows])
        mistake_count += np.count_nonzero(arms != labels[rows])
    return mistake_count


def test_kernel_keeps_stationary_rows_and_forgets_them_after_a_change():
    X, labels = bl.datasets.load("pendigits")
    labels, policy = np.unique(labels, return_inverse=True)[1], bl.AutoKMTL(10, seed=0)
    count_label_mistakes(policy, X[:7000], labels[:7000])
    assert (policy.structure, len(policy._buffer.table)) == ("rivals", 7000)
    shifted = (labels + 1) % 10
    count_label_mistakes(policy, X[7000:8500], shifted[7000:8500])
    assert len(policy._buffer.table) < 1700
    assert count_label_mistakes(policy, X[8500:9000], shifted[8500:9000]) < 60


def test_few_clicks_among_many_arms_do_not_select_rivals():
    rng, policy = np.random.default_rng(0), bl.AutoKMTL(500, seed=0)
    policy.update_many(np.arange(300), np.arange(300) < 3, rng.normal(size=(300, 4)))
    assert policy.structure == "additive"


@pytest.mark.filterwarnings("error")
def test_rivals_structure_is_retained_after_all_positive_window():
    rng, policy = np.random.default_rng(0), bl.AutoKMTL(5, seed=0)
    X, arms = rng.normal(size=(6000, 5)), rng.integers(5, size=6000)
    policy.update_many(arms, arms == X.argmax(axis=1), X)
    X = rng.normal(size=(policy.config.max_kernel_rows, 5))
    policy.update_many(X.argmax(axis=1), np.ones(len(X)), X)
    assert np.mean(policy.select_many(X[:500]) == X[:500].argmax(axis=1)) > 0.9


def test_one_log_reveals_many_relevant_columns():
    rng, policy = np.random.default_rng(0), bl.AutoKMTL(5, seed=0)
    X, arms = rng.normal(size=(6000, 40)), rng.integers(5, size=6000)
    means = X @ rng.normal(size=(40, 5)) / 40**0.5
    rewards = rng.normal(means[np.arange(6000), arms])
    policy.update_many(arms, rewards, X)
    assert np.std(policy.predict_many(X[:500]).mean - means[:500]) < 0.25


def test_one_log_of_clicks_reveals_many_relevant_columns():
    rng, policy = np.random.default_rng(0), bl.AutoKMTL(5, seed=0)
    X, arms = rng.normal(size=(20_000, 20)), rng.integers(5, size=20_000)
    logits = (X @ rng.normal(size=(20, 5)) + X @ rng.normal(size=(20, 1))) / 20**0.5
    rates, rows = 1 / (1 + np.exp(3 - logits)), np.arange(len(X))
    policy.update_many(arms, rng.random(len(X)) < rates[rows, arms], X)
    gaps = rates.max(axis=1, keepdims=True) - rates
    choices = policy.predict_many(X).mean.argmax(axis=1)
    assert gaps[rows, choices].mean() < 0.1 * gaps.mean()


@pytest.mark.parametrize("seed", range(3))
def test_one_click_among_many_arms_does_not_select_rivals(seed):
    rng, policy = np.random.default_rng(seed), bl.AutoKMTL(100, seed=0)
    policy.update_many(np.arange(15), np.arange(15) == 7, rng.normal(size=(15, 4)))
    assert policy.structure == "additive"
