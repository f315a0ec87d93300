"""A new likelihood or column type needs only its class and an entry in one list."""

import datetime
from dataclasses import dataclass, replace

import numpy as np
import pytest

import bandit_lib as bl
from bandit_lib.features import columns
from bandit_lib.models import likelihoods


class PoissonLikelihood(likelihoods.Likelihood):
    def compute_mean(self, latent):
        return np.exp(np.minimum(latent, 100))

    def compute_latent(self, mean):
        return np.log(np.maximum(mean, 1e-9))

    def compute_prior_mean(self, y, weights):
        return float(np.log(np.average(y, weights=weights)))

    def linearize(self, arms, y, latent):
        mean = self.compute_mean(latent)
        precisions = np.maximum(mean, np.abs(y - mean) / likelihoods.MAX_STEP)
        return latent + (y - mean) / precisions, precisions


def match_counts(rewards):
    if np.all(rewards == np.abs(rewards.round())):
        return likelihoods.RewardType(
            PoissonLikelihood(), likelihoods.RewardSupport(0.0)
        )
    return None


@dataclass(frozen=True)
class HourColumn(columns.ColumnType):
    description = "a time"
    variables = (columns.Variable(step=3600, period=24),)

    @classmethod
    def accepts(cls, value):
        return isinstance(value, datetime.time)

    def parse(self, value):
        return 3600.0 * value.hour if self.accepts(value) else float(value)


class AdditiveOnly(bl.AutoKMTL):
    config = replace(bl.AutoKMTL.config, structures=())


@pytest.mark.parametrize("rate", [0.3, 5])
def test_count_likelihood_is_selected_and_learns(rate, monkeypatch):
    binary, *others = likelihoods.REWARD_MATCHERS
    monkeypatch.setattr(likelihoods, "REWARD_MATCHERS", [binary, match_counts, *others])
    rng, policy = np.random.default_rng(0), AdditiveOnly(2, seed=0)
    X, arms = rng.uniform(-1, 1, (4000, 1)), rng.integers(2, size=4000)
    means = rate * np.exp(X * [1, -1])
    rewards = rng.poisson(means[np.arange(4000), arms])
    policy.update_many(arms[1:], rewards[1:], X[1:])
    policy.update(arms[0], rewards[0], X[0])
    assert type(policy._model.estimator.likelihood) is PoissonLikelihood
    assert np.mean(np.abs(policy.predict_many(X).mean / means - 1)) < 0.15


@pytest.mark.parametrize("policy_class", [AdditiveOnly, bl.LinUCB])
def test_time_column_is_learned_and_explained(policy_class, monkeypatch):
    monkeypatch.setattr(columns, "COLUMN_TYPES", (HourColumn, *columns.COLUMN_TYPES))
    rng, policy = np.random.default_rng(0), policy_class(2, seed=0)
    hours, arms = rng.integers(24, size=2000), rng.integers(2, size=2000)
    rows = [{"time": datetime.time(hour), "noise": rng.normal()} for hour in hours]
    is_day = (hours >= 8) & (hours < 18)
    policy.update_many(arms, rng.normal(arms == is_day, 0.3), rows)
    assert np.mean(policy.predict_many(rows).mean.argmax(axis=1) == is_day) > 0.9
    if policy_class is AdditiveOnly:
        assert list(policy.explain().effects) == ["time", "noise"]
