"""The components of BayesTransfer, against independent reference computations."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
from scipy import integrate, optimize, stats

from bandit_lib.transfer.bayes.components import (
    MixtureComponents,
    compute_log_marginal_likelihood,
    compute_posterior,
    update_component,
)
from bandit_lib.transfer.bayes.gittins import compute_gittins_index
from bandit_lib.transfer.bayes.sampler import MixtureConfig, SplitMergeSampler
from bandit_lib.transfer.bayes.scale import RewardScale, estimate_scale


def draw_components(rng, count, arm_count):
    model = rng.normal(size=(count, arm_count))
    mean_variance = rng.random((count, arm_count))
    return MixtureComponents(
        rng.uniform(1, 9, count), model, mean_variance, *rng.random((2, count))
    )


def condition_gaussian(prior, covariance, task_covariance, precision, sample_mean):
    """Condition a Gaussian on the pulled arms, whose means have ``task_covariance``."""
    pulled = precision > 0
    total = task_covariance[np.ix_(pulled, pulled)] + np.diag(1 / precision[pulled])
    evaluate_f = covariance[:, pulled] @ np.linalg.inv(total)
    log_z = stats.multivariate_normal(prior[pulled], total).logpdf(sample_mean[pulled])
    mean = prior + evaluate_f @ (sample_mean - prior)[pulled]
    return mean, np.diag(covariance - evaluate_f @ covariance[pulled]), log_z


@pytest.mark.parametrize("arm_count", [2, 7, 300])
def test_posterior_matches_gaussian_conditioning(arm_count):
    rng = np.random.default_rng(arm_count)
    components = draw_components(rng, 3, arm_count)
    sample_mean = rng.normal(size=arm_count)
    precision = rng.uniform(1, 5000, arm_count) * (np.arange(arm_count) % 3 != 1)
    expected = []
    for _, model, mean_variance, within_variance, intercept_variance in zip(
        *components, strict=True
    ):
        covariance = np.diag(mean_variance + within_variance) + intercept_variance
        expected.append(
            condition_gaussian(model, covariance, covariance, precision, sample_mean)
        )
    means, variances, log_z = map(np.array, zip(*expected, strict=True))

    weights, mean, variance = compute_posterior(components, precision, sample_mean)
    odds = components.task_counts * np.exp(log_z - log_z.max())
    np.testing.assert_allclose(weights, odds / odds.sum(), rtol=1e-6)
    np.testing.assert_allclose(mean, means, rtol=1e-6)
    np.testing.assert_allclose(variance, variances, rtol=1e-6)
    actual = [
        compute_log_marginal_likelihood(components, g, precision, sample_mean)[0]
        for g in range(3)
    ]
    np.testing.assert_allclose(np.diff(actual), np.diff(log_z), rtol=1e-6)


def test_update_component_gives_exact_marginals():
    rng = np.random.default_rng(0)
    components, sample_mean = draw_components(rng, 1, 5), rng.normal(size=5)
    precision = np.array([3.0, 0.0, 40.0, 1.0, 0.0])
    mean_variance = np.diag(components.mean_variance[0])
    task_covariance = (
        mean_variance
        + components.within_variance[0] * np.eye(5)
        + components.intercept_variance[0]
    )
    mean, variance, _ = condition_gaussian(
        components.mean[0], mean_variance, task_covariance, precision, sample_mean
    )
    update_component(components, 0, precision, sample_mean)
    np.testing.assert_allclose(
        [components.mean[0], components.mean_variance[0]], [mean, variance]
    )


@pytest.mark.parametrize("remaining_rounds", [0.0, 3.0, 400.0, 4000.0, 1e6])
@pytest.mark.parametrize("initial_index", [-np.inf, 0.7, 50.0])
def test_gittins_index_matches_quadrature(remaining_rounds, initial_index):
    weights, mean = np.array([0.9, 0.08, 0.02]), np.array([0.3, 0.9, 0.5])
    std = np.array([0.02, 0.01, 0.1])
    signal = std**2 + (mean - weights @ mean) ** 2

    def evaluate_f(index):
        excess = [
            integrate.quad(
                lambda x: math.erfc(x / math.sqrt(2)) / 2, (index - m) / s, 40
            )[0]
            for m, s in zip(mean, std, strict=True)
        ]
        future = remaining_rounds * weights * signal / (signal + 0.2) * std
        return weights @ mean - index + future @ excess

    index = compute_gittins_index(
        weights, mean, std**2, 0.2, remaining_rounds, initial_index
    )
    assert index == pytest.approx(optimize.brentq(evaluate_f, 0, 2), abs=1e-3)


def test_scale_estimate_is_accurate_with_large_offset():
    rng = np.random.default_rng(0)
    rewards = 1e9 + rng.normal(0, 3, (2000, 1)) + rng.normal(0, 5, (2000, 200))
    statistics = np.array(
        [np.full(2000, 200), rewards.mean(axis=1), 200 * rewards.var(axis=1)]
    )
    scale = estimate_scale(statistics, RewardScale())
    assert scale.mean == pytest.approx(1e9, abs=0.3)
    assert scale.between_variance == pytest.approx(9, rel=0.12)
    assert scale.noise_variance == pytest.approx(25, rel=0.02)


def test_constant_rewards_give_zero_variances():
    statistics = np.array([[1.0, 3.0, 7.0, 0.0], [0.1, 0.1, 0.1, 0.0], np.zeros(4)])
    assert estimate_scale(statistics, RewardScale())[1:] == (0.1, 0, 0)


def normalize_labels(labels):
    return tuple(
        np.unique(labels, return_index=True)[1][np.unique(labels).searchsorted(labels)]
    )


def test_split_merge_chain_samples_exact_posterior():
    sample_mean = np.array([-0.9, -0.2, 0.3, 1.4])
    within_variance = (0.5, 0.05)
    noise = 0.25

    def compute_weight(members):
        n = len(members)
        covariances = [
            1 + (variance + noise) * np.eye(n) for variance in within_variance
        ]
        densities = [stats.multivariate_normal(cov=c).pdf(members) for c in covariances]
        return np.mean(densities) * math.factorial(n - 1)

    exact = {
        labels: math.prod(
            compute_weight(sample_mean[np.equal(labels, g)]) for g in set(labels)
        )
        for labels in set(map(normalize_labels, itertools.product(range(4), repeat=4)))
    }
    tasks = np.full((4, 1), 1 / noise), sample_mean[:, None].copy()
    scale = RewardScale(1.0, 0.0, 1.0, noise)
    config = MixtureConfig(within_variance, (0,))
    sampler = SplitMergeSampler(tasks, scale, config, np.random.default_rng(0))
    labels, visit_counts, steps = np.zeros(4, np.int64), Counter(), 5000
    for _ in range(steps):
        sampler.propose_split_or_merge(labels)
        visit_counts[normalize_labels(labels)] += 1
    total = sum(exact.values())
    distance = sum(abs(visit_counts[p] / steps - exact[p] / total) for p in exact) / 2
    assert distance < 0.07


def test_component_count_does_not_exceed_max_components():
    sample_mean = 100.0 * np.eye(12)
    scale = RewardScale(20.0, 8.0, 800.0, 1.0)
    config = MixtureConfig(max_components=4, split_merge_probability=1)
    data, labels = (np.ones((12, 12)), sample_mean), np.full(12, -1)
    sampler = SplitMergeSampler(data, scale, config, np.random.default_rng(0))
    for _ in range(30):
        labels, components = sampler.resample_labels(labels)
        assert set(labels) <= {0, 1, 2, 3}
        assert list(components.task_counts) == sorted(
            Counter(labels).values(), reverse=True
        )
