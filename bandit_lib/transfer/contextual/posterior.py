# Exported from chapters/25_contextual_transfer.ipynb.
# Edit it there, and run `make refresh`.
"""The exact posterior of one task under a mixture of factor analyzers."""

from typing import NamedTuple

import numpy as np

from bandit_lib.core.compilation import jit_simd
from bandit_lib.core.types import FloatArray, IntArray
from bandit_lib.persistence.declaration import serializable


@serializable(
    "contextual.components",
    own_covariances="arms p p",
    loadings="arms r p",
    means="k r",
    covariances="k r r",
    log_weights="k",
)
class Components(NamedTuple):
    """Given z, arm a has the weights N(``loadings[a]``ᵀz, ``own_covariances[a]``).

    z follows a Gaussian mixture, and its first entry is the constant 1.
    """

    own_covariances: FloatArray
    loadings: FloatArray
    means: FloatArray
    covariances: FloatArray
    log_weights: FloatArray  # not normalized


@jit_simd
def multiply_into(matrix: FloatArray, vector: FloatArray, out: FloatArray) -> None:
    for i in range(len(out)):
        total = 0.0
        for j in range(len(vector)):
            total += matrix[i, j] * vector[j]
        out[i] = total


@jit_simd
def compute_dot(first: FloatArray, second: FloatArray) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@jit_simd
def subtract_outer_product(
    matrix: FloatArray, left: FloatArray, right: FloatArray, divisor: float
) -> None:
    for i in range(len(left)):
        step = left[i] / divisor
        for j in range(len(right)):
            matrix[i, j] -= step * right[j]


@jit_simd
def condition_components(
    components: Components, arm: int, phi: FloatArray, target: float, noise: float
) -> None:
    """Observe ``target`` with the variance ``noise``, in place. ``-noise`` undoes it."""
    C, B, means, covariances, log_weights = components
    g, h, u = np.empty(len(phi)), np.empty(B.shape[1]), np.empty(B.shape[1])
    multiply_into(C[arm], phi, g)
    multiply_into(B[arm], phi, h)
    h[0] -= target  # now hᵀz is minus the residual, which has the variance s
    s = noise + compute_dot(g, phi)
    for k in range(len(means)):
        multiply_into(covariances[k], h, u)
        error, variance = compute_dot(h, means[k]), s + compute_dot(u, h)
        log_weights[k] -= (np.log(abs(variance)) + error**2 / variance) / 2
        for i in range(len(h)):
            means[k, i] -= u[i] * error / variance
        subtract_outer_product(covariances[k], u, u, variance)
    subtract_outer_product(B[arm], h, g, s)
    subtract_outer_product(C[arm], g, g, s)


@jit_simd
def predict_mixture(
    groups: tuple[Components, ...], Phi: FloatArray, arms: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return rows × arms of means and variances under all components of ``groups``.

    ``Phi`` is rows × 1 × features, or rows × arms × features.
    """
    first, second = np.zeros((len(Phi), len(arms))), np.zeros((len(Phi), len(arms)))
    max_log_weight, total, g = -np.inf, 0.0, np.empty(Phi.shape[2])
    for components in groups:
        max_log_weight = max(max_log_weight, components.log_weights.max())
    for C, B, means, covariances, log_weights in groups:
        weights = np.exp(log_weights - max_log_weight)
        active = np.flatnonzero(weights > 1e-16)
        total += weights.sum()
        h, u = np.empty(B.shape[1]), np.empty(B.shape[1])
        for row in range(len(Phi) if len(active) else 0):
            for column, arm in enumerate(arms):
                phi = Phi[row, column % Phi.shape[1]]
                multiply_into(C[arm], phi, g)
                multiply_into(B[arm], phi, h)
                own_variance = compute_dot(g, phi)
                for k in active:
                    multiply_into(covariances[k], h, u)
                    mean = compute_dot(h, means[k])
                    variance = own_variance + compute_dot(u, h)
                    first[row, column] += weights[k] * mean
                    second[row, column] += weights[k] * (variance + mean**2)
    first /= total
    return first, np.maximum(second / total - first**2, 0.0)


def sample_mixture(
    groups: tuple[Components, ...],
    Phi: FloatArray,
    arms: IntArray,
    draw_count: int,
    rng: np.random.Generator,
) -> FloatArray:
    """Return rows × draws × arms of posterior draws, each joint over the arms."""
    log_weights = np.concatenate([components.log_weights for components in groups])
    shape = len(Phi), draw_count
    labels = (log_weights + rng.gumbel(size=(*shape, len(log_weights)))).argmax(axis=2)
    draws = rng.standard_normal((*shape, len(arms)))
    for C, B, means, covariances, _ in groups:
        rows, columns = np.nonzero((labels >= 0) & (labels < len(means)))
        if len(rows):
            k, (values, vectors) = labels[rows, columns], np.linalg.eigh(covariances)
            noise = np.sqrt(values.clip(0))[k] * rng.standard_normal(means[k].shape)
            z = means[k] + np.matvec(vectors[k], noise)
            own_std = np.sqrt(np.vecdot(np.matvec(C[arms], Phi), Phi).clip(0))
            draws[rows, columns] *= own_std[rows]
            draws[rows, columns] += np.matvec(np.matvec(B[arms], Phi)[rows], z)
        labels -= len(means)
    return draws
