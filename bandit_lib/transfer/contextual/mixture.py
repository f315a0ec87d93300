"""A Gaussian mixture over the tasks' latent factors z, each seen through a likelihood."""

from typing import NamedTuple

import numpy as np

from bandit_lib.core.types import FloatArray
from bandit_lib.persistence.declaration import serializable

MAX_COMPONENTS = 16
SELECTION_STEPS = 5
HALF_LIVES = (np.inf, 50, 12)
"""The candidates, in tasks, for the half-life of the components' weights."""


@serializable(
    "contextual.mixture",
    weights="clusters >0",
    means="clusters factors",
    covariances="clusters factors factors",
)
class Mixture(NamedTuple):
    weights: FloatArray
    means: FloatArray
    covariances: FloatArray


EMPTY_MIXTURE = Mixture(np.ones(1), np.zeros((1, 0)), np.zeros((1, 0, 0)))


class LatentLikelihoods(NamedTuple):
    """Task j has the log likelihood ``shift[j]``ᵀz - zᵀ``precision[j]``z / 2."""

    precision: FloatArray
    shift: FloatArray


class Inference(NamedTuple):
    """Each array is tasks × components, followed by the axes of z."""

    log_evidence: float
    responsibilities: FloatArray
    score: FloatArray  # the gradient of the log evidence in a component's mean
    information: FloatArray  # minus its Hessian

    def sum_information(self) -> FloatArray:
        """Return the information about each component's mean, summed over tasks."""
        total: FloatArray = np.einsum(
            "jk,jkab->kab", self.responsibilities, self.information
        )
        return total


def infer_components(mixture: Mixture, likelihoods: LatentLikelihoods) -> Inference:
    """Return the posterior over each task's component, with z integrated out."""
    (weights, means, covariances), (precision, shift) = mixture, likelihoods
    system = np.eye(shift.shape[1]) + precision[:, None] @ covariances
    inverse, residual = np.linalg.inv(system), shift[:, None] - means @ precision
    score = np.matvec(inverse, residual)
    quadratic = np.vecdot(shift[:, None] + residual, means)
    quadratic += np.vecdot(residual, np.matvec(covariances, score))
    log_joint = np.log(weights) + (quadratic - np.linalg.slogdet(system)[1]) / 2
    evidence = np.logaddexp.reduce(log_joint, axis=1, keepdims=True)
    responsibilities = np.exp(log_joint - evidence)
    return Inference(
        evidence.sum(), responsibilities, score, inverse @ precision[:, None]
    )


def infer_latents(
    mixture: Mixture, likelihoods: LatentLikelihoods
) -> tuple[FloatArray, FloatArray]:
    """Return the posterior mean and covariance of each task's z."""
    _, responsibilities, score, information = infer_components(mixture, likelihoods)
    _, means, covariances = mixture
    by_component = means + np.matvec(covariances, score)
    z = np.vecmat(responsibilities, by_component)
    deviations = by_component - z[:, None]
    component_covariances = covariances - covariances @ information @ covariances
    component_covariances += deviations[..., None] * deviations[:, :, None]
    return z, np.einsum("jk,jkab->jab", responsibilities, component_covariances)


def step_mixture(
    mixture: Mixture, likelihoods: LatentLikelihoods
) -> tuple[Mixture, float]:
    """Take a damped step of Fisher scoring. Also return the AIC-penalized log evidence."""
    inference, r = infer_components(mixture, likelihoods), mixture.means.shape[1]
    sizes = inference.responsibilities.sum(axis=0) + 1e-9
    total, counts = inference.sum_information(), sizes[:, None, None]
    inverse = np.linalg.inv(total + (1 + counts / 4) * np.eye(r))
    scores = inference.score.transpose(1, 0, 2)
    weighted = (inference.responsibilities.T[..., None] * scores).mT
    step = inverse @ (weighted @ scores - total) @ inverse
    values, vectors = np.linalg.eigh(mixture.covariances + counts * step / 2)
    means = mixture.means + np.matvec(inverse, weighted.sum(axis=2))
    covariances = vectors * values.clip(0)[:, None] @ vectors.mT
    ranks = (values > 0).sum(axis=1)
    parameter_count = (1 + r + r * ranks - ranks * (ranks - 1) / 2).sum()
    objective = inference.log_evidence - parameter_count
    return Mixture(sizes / sizes.sum(), means, covariances), objective


def split_component(mixture: Mixture, rng: np.random.Generator) -> Mixture:
    """Split a random wide component along a random wide direction, keeping its moments."""
    values, vectors = np.linalg.eigh(mixture.covariances)
    split_weights = mixture.weights * values[:, -1].clip(1e-9)
    k = rng.choice(len(split_weights), p=split_weights / split_weights.sum())
    direction = rng.normal(size=values.shape[1]) * values[k].clip(1e-9)
    direction *= 0.95 / np.linalg.norm(direction)
    step = vectors[k] @ (np.sqrt(values[k].clip(0)) * direction)
    split = Mixture(*(np.concatenate([part, part[k : k + 1]]) for part in mixture))
    split.weights[[k, -1]] /= 2
    split.means[[k, -1]] += np.array([step, -step])
    split.covariances[[k, -1]] -= np.outer(step, step)
    return split


def merge_components(mixture: Mixture) -> Mixture:
    """Merge the two components that are nearest by Ward's criterion, keeping their moments."""
    weights, means, covariances = mixture
    squared_distances = ((means[:, None] - means) ** 2).sum(axis=2)
    cost = squared_distances / np.add.outer(1 / weights, 1 / weights)
    np.fill_diagonal(cost, np.inf)
    pair = np.array(np.unravel_index(cost.argmin(), cost.shape))
    shares = weights[pair] / weights[pair].sum()
    difference = means[pair[0]] - means[pair[1]]
    covariance = np.tensordot(shares, covariances[pair], 1)
    covariance += shares.prod() * np.outer(difference, difference)
    merged = weights[pair].sum(), shares @ means[pair], covariance
    parts = zip(mixture, merged, strict=True)
    return Mixture(
        *(np.concatenate([np.delete(old, pair, 0), [new]]) for old, new in parts)
    )


def select_mixture(
    mixture: Mixture, likelihoods: LatentLikelihoods, rng: np.random.Generator
) -> Mixture:
    """Return the best of ``mixture``, one split and one merge, each after a few steps."""
    candidates, fits = [mixture], []
    if len(mixture.weights) < MAX_COMPONENTS:
        candidates.append(split_component(mixture, rng))
    if len(mixture.weights) > 1:
        candidates.append(merge_components(mixture))
    for candidate in candidates:
        fit = candidate, -np.inf
        for _ in range(SELECTION_STEPS):
            fit = step_mixture(fit[0], likelihoods)
        fits.append(fit)
    return max(fits, key=lambda fit: fit[1])[0]


def forecast_weights(weights: FloatArray, responsibilities: FloatArray) -> FloatArray:
    """Return the next task's weights, by the half-life that best predicted earlier tasks."""
    discounts = 0.5 ** (1 / np.array(HALF_LIVES))[:, None]
    counts = np.zeros((len(responsibilities) + 1, len(discounts), len(weights)))
    for task, row in enumerate(responsibilities):
        counts[task + 1] = discounts * counts[task] + row
    counts += 1 / len(weights)
    shares = counts / counts.sum(axis=2, keepdims=True)
    ratios = np.matvec(shares[:-1], responsibilities / weights)
    forecast: FloatArray = shares[-1, np.log(ratios).sum(axis=0).argmax()]
    return forecast
