"""Fitting a sparse Gaussian process whose arms are "separate", "shared" or "rivals"."""

import math
from dataclasses import replace

import numpy as np
from scipy.special import expit

from bandit_lib.core.grouping import group_rows
from bandit_lib.core.types import FloatArray, IntArray
from bandit_lib.features.scaling import Scaling, compute_std, fit_scaling
from bandit_lib.features.variables import take_sample
from bandit_lib.features.vectorizer import Vectorizer
from bandit_lib.linalg.lapack import compute_inverse_cholesky
from bandit_lib.linalg.quadratic_forms import compute_pair_variances
from bandit_lib.linalg.square_root import update_rank_one
from bandit_lib.models.gaussian_process import GaussianProcessPrior
from bandit_lib.models.likelihoods import GaussianLikelihood
from bandit_lib.models.nystrom import NystromFeatureMap, select_landmarks
from bandit_lib.models.sparse_gp import SparseGaussianProcess
from bandit_lib.tuning.marginal_likelihood import (
    MIN_NOISE_VARIANCE,
    Block,
    fit_hyperparameters,
)
from bandit_lib.tuning.training_data import Candidate, TrainingData

BLOCK_ROWS, JOINT_ROWS, SEPARATE_ROWS = 128, 300, 768
"""The rows on which hyperparameters are fitted, whose cost grows with their cube."""
MAX_WHITENED_INPUTS = 256
MULTICLASS_MIN_AMPLITUDES = np.array([0.01, 0.07, 1, 0.03]) / 4
"""The minimum prior variances of the multiclass model, for rewards of 0 and 1."""
MULTICLASS_PRIOR_OFFSET = 0.07


def fit_within_class_scaling(
    scaling: Scaling, X: FloatArray, labels: IntArray
) -> Scaling:
    """Whiten the scatter of the rows that have the same label, shrunk toward I."""
    U, varies = scaling.transform(X), scaling.weights > 0
    for label in (classes := np.unique(labels)):
        U[labels == label] -= U[labels == label].mean(axis=0)
    if not 0 < (d := np.count_nonzero(varies)) <= MAX_WHITENED_INPUTS:
        return scaling
    variances, axes = np.linalg.eigh(U[:, varies].T @ U[:, varies])
    shrinkage = 0.2 + d / max(len(U) - len(classes), 1)
    whitening = np.zeros((len(varies), d))
    whitening[varies] = (
        axes / np.sqrt(variances / max(variances.mean(), 1e-12) + shrinkage) @ axes.T
    )
    return Scaling(scaling.center, scaling.weights[:, None] * whitening)


def fit_sparse_gp(
    nystrom: NystromFeatureMap,
    likelihood: GaussianLikelihood,
    prior_mean: float,
    rows: tuple[IntArray, FloatArray, FloatArray, FloatArray],
    arm_count: int,
) -> Candidate[SparseGaussianProcess]:
    """Fit every head to ``rows``: arms, rewards, variables and weights."""
    arms, rewards, V, weights = rows
    Phi, residual_variance = nystrom.transform(V, arms)
    noise = nystrom.prior.noise_variance + residual_variance.mean()
    y, sqrt_precisions = likelihood.standardize(rewards), np.sqrt(weights / noise)
    Phi *= sqrt_precisions[:, None]
    # Rows that imply the opposite outcome for all other arms enter every head once.
    is_common, opposite = np.zeros(len(y), bool), np.zeros(len(y))
    if likelihood.outcomes:
        is_common = (y == likelihood.outcomes[1]) | (arm_count == 2)
        opposite = (
            (sum(likelihood.outcomes) - y - prior_mean) * sqrt_precisions * is_common
        )
    common, targets = Phi[is_common], (y - prior_mean) * sqrt_precisions
    precision, shift = np.eye(nystrom.capacity) + common.T @ common, opposite @ Phi

    head_count = 1 if nystrom.is_shared else arm_count + 1
    factors = np.repeat(compute_inverse_cholesky(precision)[None], head_count, axis=0)
    means = np.tile(factors[0] @ shift @ factors[0], (head_count, 1))
    heads = arms * (not nystrom.is_shared)
    leverage, residuals = np.empty(len(y)), np.empty(len(y))
    for head, head_rows in group_rows(heads):
        features = Phi[head_rows]
        others = features[~is_common[head_rows]]
        if 20 * len(others) < nystrom.capacity:  # cheaper than a new factorization
            for phi in others:
                update_rank_one(factors[head], means[head], phi, 0.0)
        else:
            factors[head] = compute_inverse_cholesky(precision + others.T @ others)
        S = factors[head]
        means[head] = S @ (shift + (targets - opposite)[head_rows] @ features) @ S
        residuals[head_rows] = (
            targets[head_rows] - features @ means[head]
        ) / sqrt_precisions[head_rows]
        leverage[head_rows] = compute_pair_variances(
            factors, heads[head_rows], Phi, head_rows
        )

    likelihood = replace(likelihood, noise_variances=np.array([noise]))
    counts = np.bincount(arms, minlength=arm_count + 1)
    model = SparseGaussianProcess(
        nystrom, likelihood, prior_mean, factors, means, counts
    )
    return Candidate(
        model,
        rewards - likelihood.scale * residuals / np.maximum(1 - leverage, 1e-9),
        leverage,
        (float(leverage.sum()), float(sqrt_precisions @ sqrt_precisions)),
    )


def fit_kernel_model(
    structure: str,
    data: TrainingData,
    start: FloatArray | None,
    budget: int,
    reward_range: tuple[float, float],
    rng: np.random.Generator,
) -> tuple[Candidate[SparseGaussianProcess], FloatArray]:
    """Return a fit, and its hyperparameters as the next fit's ``start``.

    ``reward_range`` holds the lowest and the highest reward, which must differ.
    """
    is_shared, is_multiclass = structure == "shared", structure == "rivals"
    is_used = ~data.is_of_arm | is_shared
    vectorizer = Vectorizer.fit(
        np.where(is_used, take_sample(data.V), np.nan),
        data.is_categorical,
        64 / len(data.arms),
    )
    arms, rewards, V, _ = data.take(rng.permutation(len(data.arms))[:4096])[:4]
    X, low, span = vectorizer.transform(V), reward_range[0], float(np.ptp(reward_range))
    scaling = fit_scaling(X, by_range=is_multiclass)
    if is_multiclass:
        likelihood = GaussianLikelihood(low, span, (0.0, 1.0))
        wins = np.flatnonzero(rewards > low)
        scaling = fit_within_class_scaling(scaling, X[wins], arms[wins]).normalize(X)
        Y = 1.0 * (arms[wins[:256], None] == np.unique(arms[wins[:256]]))
        Y -= Y.mean(axis=0)
        blocks = [
            Block(scaling.transform(X[wins[:256]]), Y / (Y.std() or 1), 0 * wins[:256])
        ]
    else:
        std = compute_std(data.rewards)
        # Later residuals are clipped at twice the range of these rewards.
        thresholds = np.array([2 * span / std])
        likelihood = GaussianLikelihood(
            float(data.rewards.mean()), std, thresholds=thresholds
        )
        rows = np.argsort(
            arms[: JOINT_ROWS if is_shared else SEPARATE_ROWS], kind="stable"
        )
        parts = np.array_split(
            rows, 1 if is_shared else math.ceil(len(rows) / BLOCK_ROWS)
        )
        y = likelihood.standardize(rewards)
        blocks = [Block(scaling.transform(X[p]), y[p, None], arms[p]) for p in parts]

    theta = fit_hyperparameters(blocks, is_shared, start)
    scale = math.exp(theta.inverse_length_scale[0])
    prior_mean = float(theta.prior_mean[0])
    c = np.exp(theta.amplitudes)
    c[1], c[3] = c[1] / scale**2, c[3] + MIN_NOISE_VARIANCE
    if is_multiclass:
        c = np.maximum(c / (4 * c[2]) * [0, 1, 1, 1], MULTICLASS_MIN_AMPLITUDES)
        prior_mean = 1 / data.arm_count + MULTICLASS_PRIOR_OFFSET
    weights = np.diag(scaling.weights) if theta.mixing.size else scaling.weights
    scaling = Scaling(scaling.center, scale * theta.transform(weights))
    prior = GaussianProcessPrior(
        vectorizer, scaling, scaling.transform(X[:128]), c[:3], float(c[3])
    )
    prior = replace(prior, rho=float(expit(theta.rho_odds[0])) * is_shared)
    # The latest rows join the random ones, since they may come from a new region.
    latest = slice(max(len(data.arms) - 100, budget + 100), None)
    pool = (
        np.r_[arms[: budget + 100], data.arms[latest]],
        np.r_[V[: budget + 100], data.V[latest]],
    )
    nystrom = select_landmarks(prior, *pool, budget)
    fit = fit_sparse_gp(nystrom, likelihood, prior_mean, data[:4], data.arm_count)
    return fit, np.concatenate(theta)
