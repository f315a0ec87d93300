"""The regressions inside a refit, with each task's own deviations integrated out."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from bandit_lib.core.compilation import jit_simd
from bandit_lib.core.types import FloatArray, IntArray
from bandit_lib.transfer.contextual.posterior import compute_dot, multiply_into

PROBIT_VARIANCE_RATE = 3.0
"""Of an exponential prior on the own variances, which separable 0/1 rewards would inflate."""


@jit_simd
def whiten_blocks(
    Phi: FloatArray, y: FloatArray, bounds: IntArray, variances: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the Kalman innovations of ``Phi`` and ``y``, and a Fisher matrix.

    Each block of rows has its own weights, N(0, diag(``variances``)), and unit noise.
    The innovations have independent unit noise. The matrix is twice the Fisher
    information of ``variances``.
    """
    p = Phi.shape[1]
    rows, targets, fisher = np.empty(Phi.shape), np.empty(len(y)), np.zeros((p, p))
    C = np.empty((p, p))
    gram = np.empty((p, p))
    weights = np.empty(p)
    gain = np.empty(p)
    for block in range(len(bounds) - 1):
        for i in range(p):
            weights[i] = 0
            for j in range(p):
                C[i, j], gram[i, j] = variances[i] * (i == j), 0
        for n in range(bounds[block], bounds[block + 1]):
            multiply_into(C, Phi[n], gain)
            variance = 1 + max(compute_dot(gain, Phi[n]), 0.0)
            residual, std = y[n] - compute_dot(weights, Phi[n]), math.sqrt(variance)
            targets[n] = residual / std
            for i in range(p):
                rows[n, i] = gain[i] / (variances[i] * std)
            # One loop for both rank-one updates is faster than `subtract_outer_product`.
            for i in range(p):
                step, entry = gain[i] / variance, rows[n, i]
                weights[i] += step * residual
                for j in range(p):
                    C[i, j] -= step * gain[j]
                    gram[i, j] += entry * rows[n, j]
        for i in range(p):
            for j in range(p):
                fisher[i, j] += gram[i, j] ** 2
    return rows, targets, fisher


@jit_simd
def sum_outer_products(
    U: FloatArray, V: FloatArray, labels: IntArray, label_count: int
) -> FloatArray:
    """Return the sum of the outer products of ``U[n]`` and ``V[n]`` for each label."""
    out = np.zeros((label_count, U.shape[1], V.shape[1]))
    for n, label in enumerate(labels):
        for i in range(U.shape[1]):
            for j in range(V.shape[1]):
                out[label, i, j] += U[n, i] * V[n, j]
    return out


class HeadPosterior(NamedTuple):
    """The result of `solve_heads`."""

    means: FloatArray  # arms × features
    covariances: FloatArray
    prior_variances: FloatArray  # the next estimate of the argument ``variances``
    shared: FloatArray  # arm inputs × features
    new_variances: FloatArray  # of a typical arm with no rows, around ψᵀ``shared``


def solve_heads(
    grams: FloatArray, cross: FloatArray, Psi: FloatArray, variances: FloatArray
) -> HeadPosterior:
    """Solve one regression per arm, whose weights are ``Psi[a]`` @ shared + own[a].

    Row 0 of ``variances`` is the prior of own, and the other rows are that of shared.
    They are re-estimated by MacKay's rule, each shrunk to the pooled value of its row.
    """
    (q, p), own = variances[1:].shape, variances[0]
    C = np.linalg.inv(grams + np.diag(1 / own))
    shrinkage, products = C / own, Psi[:, :, None] * Psi[:, None]
    information = np.tensordot(products, grams @ shrinkage, (0, 0)).swapaxes(1, 2)
    prior_precision = np.diag(1 / variances[1:].ravel())
    covariance = np.linalg.inv(information.reshape(q * p, -1) + prior_precision)
    shared = (covariance @ (Psi.T @ np.vecmat(cross, shrinkage)).ravel()).reshape(q, p)
    means = np.matvec(C, cross) + np.matvec(shrinkage, Psi @ shared)
    blocks = covariance.reshape(q, p, q, p)
    shared_covariances = np.tensordot(products, blocks, ((1, 2), (0, 2)))

    gain, uncertainty = C @ grams, covariance.diagonal().reshape(q, p)
    own_degrees = np.einsum("aff->f", gain - gain @ shared_covariances @ gain.mT / own)
    degrees = np.vstack([own_degrees, 1 - uncertainty / variances[1:]]).clip(0)
    squares = np.vstack([((means - Psi @ shared) ** 2).sum(axis=0), shared**2])
    pooled = squares.sum(axis=1) / (degrees.sum(axis=1) + 1e-12)
    updated = (squares + pooled[:, None]) / (degrees + 1) + 1e-9
    covariances = C + shrinkage @ shared_covariances @ shrinkage.mT
    return HeadPosterior(
        means, covariances, updated, shared, updated[0] + uncertainty.sum(axis=0)
    )


def step_own_variances(
    variances: FloatArray, gradient: FloatArray, fisher: FloatArray, is_binary: bool
) -> FloatArray:
    """Take a scoring step in the logarithms, whose prior ties the slopes together.

    ``gradient`` and ``fisher`` are those of twice the log likelihood in ``variances``.
    """
    p = len(variances)
    penalty = block_diag(0, np.eye(p - 1) - 1 / max(p - 1, 1)) + np.eye(p) / (4 * p)
    decay = is_binary * PROBIT_VARIANCE_RATE * variances
    curvature = np.outer(variances, variances) * fisher / 2 + penalty + np.diag(decay)
    slope = variances * gradient / 2 - decay - penalty @ np.log(p * variances)
    return variances * np.exp(np.linalg.solve(curvature, slope).clip(-1, 1))
