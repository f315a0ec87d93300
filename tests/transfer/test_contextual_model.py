"""The factored posterior and the steps of the refit, against dense formulas."""

import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import block_diag
from scipy.special import logsumexp, ndtr, softmax
from scipy.stats import multivariate_normal, norm

from bandit_lib.transfer.contextual import mixture, regression
from bandit_lib.transfer.contextual.model import create_fallback
from bandit_lib.transfer.contextual.posterior import (
    Components,
    predict_mixture,
    sample_mixture,
)
from bandit_lib.transfer.contextual.rewards import (
    RewardLink,
    compute_probit_site,
    condition_groups,
)

ARM_COUNT, FEATURE_COUNT = 3, 2
ARMS = np.arange(ARM_COUNT)
seeds = st.integers(0, 1000)


def create_covariances(rng, count, size):
    roots = rng.normal(size=(count, size, size))
    return roots @ roots.mT / size


def create_components(rng, count, rank):
    return Components(
        create_covariances(rng, ARM_COUNT, FEATURE_COUNT),
        rng.normal(size=(ARM_COUNT, rank + 1, FEATURE_COUNT)),
        np.c_[np.ones(count), rng.normal(size=(count, rank))],
        np.pad(create_covariances(rng, count, rank), ((0, 0), (1, 0), (1, 0))),
        rng.normal(size=count),
    )


def iterate_dense(groups):
    """Yield each component's log weight, and the mean and covariance of all weights."""
    for C, B, means, covariances, log_weights in groups:
        L = B.mT.reshape(-1, B.shape[1])
        for log_weight, mean, S in zip(log_weights, means, covariances, strict=True):
            yield log_weight, L @ mean, L @ S @ L.T + block_diag(*C)


def compute_dense_moments(groups, design, y, noise, probe):
    """Return the posterior mean and covariance of ``probe`` @ weights."""
    log_weights, means, seconds = [], [], []
    for log_weight, mean, S in iterate_dense(groups):
        total = design @ S @ design.T + np.diag(noise)
        gain = S @ design.T @ np.linalg.inv(total)
        log_weights.append(
            log_weight + multivariate_normal(design @ mean, total).logpdf(y)
        )
        means.append(probe @ (mean + gain @ (y - design @ mean)))
        seconds.append(
            probe @ (S - gain @ design @ S) @ probe.T + np.outer(means[-1], means[-1])
        )
    mean = softmax(log_weights) @ means
    return mean, np.tensordot(softmax(log_weights), seconds, 1) - np.outer(mean, mean)


def create_posterior(seed):
    """Return groups after six weighted rows, per-arm features, and their dense moments."""
    rng = np.random.default_rng(seed)
    prior = create_components(rng, 3, 2), create_components(rng, 1, 0)
    groups, arms = copy.deepcopy(prior), rng.integers(ARM_COUNT, size=6)
    Phi = rng.normal(size=(6, 2))
    y = rng.normal(size=6)
    weights = rng.uniform(0.2, 3, 6)
    for row in zip(arms, Phi, y, weights, strict=True):
        condition_groups(groups, *row)
    design = (np.eye(ARM_COUNT)[arms][..., None] * Phi[:, None]).reshape(6, -1)
    probe = rng.normal(size=(1, ARM_COUNT, 2))
    return (
        groups,
        probe,
        compute_dense_moments(prior, design, y, 1 / weights, block_diag(*probe[0])),
    )


@given(seeds)
def test_posterior_matches_dense_mixture(seed):
    groups, probe, (mean, covariance) = create_posterior(seed)
    actual = np.concatenate(predict_mixture(groups, probe, ARMS))
    np.testing.assert_allclose(actual, [mean, covariance.diagonal()], atol=1e-9)


def test_draws_have_joint_posterior_moments():
    groups, probe, (mean, covariance) = create_posterior(0)
    (draws,) = sample_mixture(groups, probe, ARMS, 100_000, np.random.default_rng(0))
    tolerance = 0.03 * covariance.max()
    np.testing.assert_allclose(draws.mean(axis=0), mean, atol=tolerance)
    np.testing.assert_allclose(np.cov(draws.T), covariance, atol=tolerance)


def test_negative_precision_removes_observation():
    groups, probe, _ = create_posterior(1)
    before = predict_mixture(groups, probe, ARMS)
    for precision in (2.0, -2.0):
        condition_groups(groups, 1, np.array([1.0, -0.5]), 3.0, precision)
    np.testing.assert_allclose(predict_mixture(groups, probe, ARMS), before)


@given(st.floats(-2, 2), st.floats(0.05, 4), st.sampled_from([0.0, 1.0]))
def test_probit_site_matches_quadrature(mean, variance, reward):
    target, precision = compute_probit_site(mean, variance, -1.0, reward)
    f = np.linspace(-20, 20, 4001)
    prior = norm.pdf(f, mean, np.sqrt(variance))
    exact = prior * ndtr((2 * reward - 1) * (f - 1))
    matched = prior * np.exp(-precision * (f - target) ** 2 / 2)
    for power in (1, 2):
        expected = np.average(f**power, weights=exact)
        assert np.average(f**power, weights=matched) == pytest.approx(
            expected, abs=1e-7
        )


def test_link_ignores_corrupt_rewards_and_keeps_rare_payments():
    rng, weights = np.random.default_rng(0), np.ones(2000)
    rewards = np.where(rng.random(2000) < 0.01, 1e9, rng.normal(100, 1, 2000))
    link = RewardLink.fit(rewards, weights)
    assert abs(link.offset - 100) < 0.2 and 0.9 < link.scale < 1.3
    payments = (rng.random(2000) < 0.02) * rng.uniform(10, 50, 2000)
    assert not RewardLink.fit(payments, weights).find_outliers(payments).any()


def test_fallback_is_product_kernel_over_arms_and_features():
    Psi, variances = np.c_[np.ones(3), [-1.0, 0, 1]], np.array([2.0, 0.5])
    ((_, mean, covariance),) = iterate_dense(
        [create_fallback(Psi, variances).components]
    )
    similarity = (np.eye(3) + 3 * Psi @ Psi.T / (Psi**2).sum(axis=1).mean()) / 4
    np.testing.assert_allclose(
        covariance, np.kron(similarity, np.diag(variances)), atol=1e-12
    )
    assert not mean.any()


@given(seeds)
def test_whitening_matches_cholesky_factor(seed):
    rng, variances = np.random.default_rng(seed), np.array([0.3, 2.0])
    Phi, y = rng.normal(size=(7, 2)), rng.normal(size=7)
    rows, targets, fisher = regression.whiten_blocks(
        Phi, y, np.array([0, 3, 7]), variances
    )
    blocks = np.split(Phi, [3])
    covariance = np.eye(7) + block_diag(*(b * variances @ b.T for b in blocks))
    expected = np.linalg.solve(np.linalg.cholesky(covariance), np.c_[Phi, y])
    np.testing.assert_allclose(np.c_[rows, targets], expected, atol=1e-10)
    grams = [block.T @ block for block in np.split(expected[:, :2], [3])]
    np.testing.assert_allclose(fisher, np.square(grams).sum(axis=0))


@given(seeds)
def test_heads_match_dense_regression(seed):
    rng = np.random.default_rng(seed)
    grams, cross = create_covariances(rng, 3, 2), rng.normal(size=(3, 2))
    Psi, variances = rng.normal(size=(3, 2)), rng.uniform(0.1, 2, (3, 2))
    expansion = np.kron(Psi, np.eye(2))
    prior = expansion * variances[1:].ravel() @ expansion.T + np.diag(
        np.tile(variances[0], 3)
    )
    posterior = np.linalg.inv(np.linalg.inv(prior) + block_diag(*grams))
    heads = regression.solve_heads(grams, cross, Psi, variances)
    np.testing.assert_allclose(
        heads.means.ravel(), posterior @ cross.ravel(), atol=1e-9
    )
    blocks = posterior.reshape(3, 2, 3, 2)[ARMS, :, ARMS]
    np.testing.assert_allclose(heads.covariances, blocks, atol=1e-9)


def create_mixture(rng):
    return mixture.Mixture(
        np.array([0.2, 0.3, 0.5]),
        rng.normal(size=(3, 2)),
        create_covariances(rng, 3, 2),
    )


@given(seeds)
def test_latent_inference_matches_noisy_observation(seed):
    rng = np.random.default_rng(seed)
    prior = create_mixture(rng)
    noise = np.diag([0.5, 2.0])
    observed = rng.normal(size=2)
    precision = np.linalg.inv(noise)
    likelihoods = mixture.LatentLikelihoods(
        precision[None], (precision @ observed)[None]
    )
    log_joint = np.log(prior.weights) + [
        multivariate_normal(mean, S + noise).logpdf(observed)
        for mean, S in zip(*prior[1:], strict=True)
    ]
    constant = multivariate_normal(np.zeros(2), noise).logpdf(observed)
    evidence = mixture.infer_components(prior, likelihoods).log_evidence
    assert evidence == pytest.approx(logsumexp(log_joint) - constant)
    gains = prior.covariances @ np.linalg.inv(prior.covariances + noise)
    expected = softmax(log_joint) @ (
        prior.means + np.matvec(gains, observed - prior.means)
    )
    np.testing.assert_allclose(
        mixture.infer_latents(prior, likelihoods)[0][0], expected
    )


@given(seeds)
def test_split_and_merge_preserve_moments(seed):
    def compute_moments(weights, means, covariances):
        second = np.tensordot(
            weights, covariances + means[..., None] * means[:, None], 1
        )
        return np.r_[weights.sum(), weights @ means, second.ravel()]

    prior = create_mixture(rng := np.random.default_rng(seed))
    for changed, count in (
        (mixture.split_component(prior, rng), 4),
        (mixture.merge_components(prior), 2),
    ):
        assert len(changed.weights) == count
        np.testing.assert_allclose(
            compute_moments(*changed), compute_moments(*prior), atol=1e-12
        )


def test_weights_follow_recent_tasks_only_after_change():
    equal, labels = np.full(2, 0.5), np.random.default_rng(0).integers(2, size=200)
    assert mixture.forecast_weights(equal, np.eye(2)[np.sort(labels)])[1] > 0.9
    forecast = mixture.forecast_weights(equal, np.eye(2)[labels])
    assert forecast[1] == pytest.approx(labels.mean(), abs=0.07)
