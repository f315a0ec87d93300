# Exported from chapters/12_self_tuning.ipynb.
# Edit it there, and run `make refresh`.
"""Fitting a Gaussian process's hyperparameters by their marginal likelihood."""

import contextlib
import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from bandit_lib.core.types import FloatArray, IntArray
from bandit_lib.linalg.lapack import compute_inverse_cholesky
from bandit_lib.models.gaussian_process import combine_terms, compute_rbf_term

MIN_NOISE_VARIANCE = 0.01
"""As a share of the rewards' variance."""
MAX_MIXED_INPUTS = 16


class Hyperparameters(NamedTuple):
    """Logarithms, except for `prior_mean` and `mixing`; or a gradient in them."""

    amplitudes: FloatArray  # of the constant, linear, RBF and noise terms
    prior_mean: FloatArray
    inverse_length_scale: FloatArray  # of the RBF term
    rho_odds: FloatArray  # ρ / (1 - ρ)
    ard_weights: FloatArray  # multiply each input
    mixing: FloatArray  # how much of each input is added to each other, or empty

    def unflatten(self, values: FloatArray) -> Hyperparameters:
        """Split a vector into fields of the same sizes as these."""
        return Hyperparameters(
            *np.split(values, np.cumsum([len(p) for p in self[:-1]]))
        )

    def transform(self, X: FloatArray) -> FloatArray:
        """Return the rows of X after mixing and weighting their inputs."""
        if self.mixing.size:
            X = X + X @ self.mixing.reshape(X.shape[1], -1)
        return X * np.exp(self.ard_weights)


class Block(NamedTuple):
    """Rows whose marginal likelihood is computed jointly."""

    X: FloatArray
    Y: FloatArray
    arms: IntArray


def create_hyperprior(
    d: int, is_shared: bool
) -> tuple[Hyperparameters, Hyperparameters]:
    """Return the mean and the standard deviation of a normal hyperprior."""
    pairs = d * d * (is_shared and d <= MAX_MIXED_INPUTS)
    mean = np.log([0.1, 0.3, 0.5, 0.1]), [0], [0.4], [2], [0] * d, [0] * pairs
    std = [1.5, 1.5, 1.5, 2], [1], [0.7], [2], [0.5] * d, [0.3] * pairs
    return Hyperparameters(*map(np.array, mean)), Hyperparameters(*map(np.array, std))


def compute_negative_log_marginal_likelihood(
    theta: Hyperparameters, block: Block, is_shared: bool
) -> tuple[float, Hyperparameters]:
    """Return the value, averaged over the columns of ``block.Y``, and its gradient."""
    X, Y, arms = block
    (n, k) = Y.shape
    c = np.exp(theta.amplitudes)
    rho = expit(theta.rho_odds[0]) * is_shared
    U, scale = theta.transform(X), math.exp(2 * theta.inverse_length_scale[0])
    linear, norms = U @ U.T, np.vecdot(U, U)
    rbf = compute_rbf_term(linear, norms, norms, scale / 2)
    is_other_arm = arms[:, None] != arms
    K_X = combine_terms(c, linear, rbf, np.zeros(n), np.zeros(n))
    K_Z = np.where(is_other_arm, rho, 1)
    S = compute_inverse_cholesky(K_Z * K_X + (c[3] + MIN_NOISE_VARIANCE) * np.eye(n))
    z = S @ (Y - theta.prior_mean)
    value = np.sum(z**2) / (2 * k) - np.log(S.diagonal()).sum()

    # W is the gradient in the kernel matrix, and W_X that in K_X.
    alpha = S.T @ z
    W = (S.T @ S - alpha @ alpha.T / k) / 2
    W_X = W * K_Z
    B = W_X * rbf
    rbf_gradient = 2 * c[2] * scale * (B @ U - B.sum(axis=1)[:, None] * U)
    W_U = rbf_gradient + 2 * c[1] * W_X @ U
    mixing = (
        (X.T @ W_U * np.exp(theta.ard_weights)).ravel()
        if theta.mixing.size
        else theta.mixing
    )
    return float(value), Hyperparameters(
        c * [W_X.sum(), np.vdot(W_X, linear), B.sum(), W.trace()],
        np.array([-alpha.sum() / k]),
        np.array([np.vdot(rbf_gradient, U)]),
        np.array([rho * (1 - rho) * np.vdot(W * K_X, is_other_arm)]),
        np.sum(W_U * U, axis=0),
        mixing,
    )


def fit_hyperparameters(
    blocks: list[Block], is_shared: bool, start: FloatArray | None
) -> Hyperparameters:
    """Take a few L-BFGS steps toward the posterior mode, given independent blocks."""
    default, prior_std = create_hyperprior(blocks[0].X.shape[1], is_shared)
    mean, std = np.concatenate(default), np.concatenate(prior_std)
    row_count = sum(len(block.Y) for block in blocks)
    if row_count < 16:
        return default
    trials: list[tuple[float, FloatArray]] = []
    is_warm = start is not None and start.shape == mean.shape

    def compute_objective(z: FloatArray) -> tuple[float, FloatArray]:
        if len(trials) == (13 if is_shared else 7) * (
            1 if is_warm else 3
        ):  # L-BFGS-B overruns its own maxfun
            raise StopIteration
        theta = default.unflatten(mean + std * z)
        total = float(z @ z) / 2
        gradient = z.copy()
        for block in blocks:
            value, partials = compute_negative_log_marginal_likelihood(
                theta, block, is_shared
            )
            total, gradient = total + value, gradient + std * np.concatenate(partials)
        trials.append((total, z.copy()))
        return total / math.sqrt(row_count), gradient / math.sqrt(row_count)

    z = (np.asarray(start) - mean) / std if is_warm else 0 * mean
    with contextlib.suppress(StopIteration):
        minimize(compute_objective, z, jac=True, bounds=[(-5, 5)] * len(z))
    _, z = min(trials, key=lambda trial: trial[0])
    return default.unflatten(mean + std * z)
