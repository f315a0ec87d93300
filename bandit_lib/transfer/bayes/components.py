# Exported from chapters/18_unknown_models.ipynb.
# Edit it there, and run `make refresh`.
"""The Gaussian components of a mixture prior over tasks, and their posteriors."""

import math
from typing import NamedTuple

import numpy as np

from bandit_lib.core.compilation import jit, jit_step
from bandit_lib.core.types import FloatArray
from bandit_lib.persistence.declaration import serializable
from bandit_lib.transfer.bayes.scale import RewardScale


@serializable(
    "mixture_components",
    task_counts="g",
    mean="g arms",
    mean_variance="g arms",
    within_variance="g",
    intercept_variance="g",
)
class MixtureComponents(NamedTuple):
    """Gaussian priors for a task's means, one in each row."""

    task_counts: FloatArray  # the number of tasks assigned to the component
    mean: FloatArray  # components × arms: the estimated model θ̂
    mean_variance: FloatArray  # components × arms: the posterior variance u of θ
    within_variance: FloatArray  # ω², of a task's random effect on each arm
    intercept_variance: FloatArray  # τ², of a task's random intercept


@jit_step
def compute_log_marginal_likelihood(
    prior: MixtureComponents, g: int, precision: FloatArray, sample_mean: FloatArray
) -> tuple[float, float, float]:
    """Return ln Z in component ``g``, and the intercept's posterior mean and variance."""
    weight_sum = residual_sum = square_sum = 0.0  # the sums of k p, k p d and k p d²
    determinant, log_determinant = 1.0, 0.0  # Π 1/k, with a logarithm only if large
    for arm in range(len(sample_mean)):
        if precision[arm] > 0:
            variance = prior.mean_variance[g, arm] + prior.within_variance[g]
            factor = 1 + precision[arm] * variance
            weight, d = precision[arm] / factor, sample_mean[arm] - prior.mean[g, arm]
            weight_sum += weight
            residual_sum += weight * d
            square_sum += weight * d * d
            determinant *= factor
            if determinant > 1e100:
                log_determinant += math.log(determinant)
                determinant = 1.0
    factor = 1 + prior.intercept_variance[g] * weight_sum
    intercept_variance = prior.intercept_variance[g] / factor
    intercept = intercept_variance * residual_sum
    total = intercept * residual_sum - square_sum - log_determinant
    return (total - math.log(determinant * factor)) / 2, intercept, intercept_variance


@jit
def compute_posterior(
    prior: MixtureComponents, precision: FloatArray, sample_mean: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return each component's probability, and each arm's mean and variance in it."""
    weights, max_log_likelihood = np.empty(len(prior.mean)), -np.inf
    mean, variance = np.empty(prior.mean.shape), np.empty(prior.mean.shape)
    for g in range(len(weights)):
        weights[g], intercept, intercept_variance = compute_log_marginal_likelihood(
            prior, g, precision, sample_mean
        )
        max_log_likelihood = max(max_log_likelihood, weights[g])
        for arm, observed in enumerate(sample_mean):
            v = prior.mean_variance[g, arm] + prior.within_variance[g]
            k = 1 / (1 + precision[arm] * v)
            mean[g, arm] = k * (prior.mean[g, arm] + intercept) + (1 - k) * observed
            variance[g, arm] = k * v + k * k * intercept_variance
    for g in range(len(weights)):
        weights[g] = prior.task_counts[g] * math.exp(weights[g] - max_log_likelihood)
    weights /= weights.sum()
    return weights, mean, variance


@jit_step
def update_component(
    prior: MixtureComponents, g: int, precision: FloatArray, sample_mean: FloatArray
) -> float:
    """Add a task to component ``g`` in place, and return its ln Z before the update."""
    log_likelihood, intercept, intercept_variance = compute_log_marginal_likelihood(
        prior, g, precision, sample_mean
    )
    prior.task_counts[g] += 1
    for arm, observed in enumerate(sample_mean):
        p, u = precision[arm], prior.mean_variance[g, arm]
        if p > 0:
            G = p * u / (1 + p * (u + prior.within_variance[g]))
            prior.mean[g, arm] += G * (observed - prior.mean[g, arm] - intercept)
            prior.mean_variance[g, arm] = (1 - G) * u + G * G * intercept_variance
    return log_likelihood


def create_components(
    variances: FloatArray, arm_count: int, scale: RewardScale
) -> MixtureComponents:
    """Return a component with no tasks for each column (ω², τ²) of ``variances``."""
    count = variances.shape[1]
    moments = np.empty((2, count, arm_count))
    moments[0], moments[1] = scale.mean, scale.between_variance
    return MixtureComponents(np.zeros(count), *moments, *variances)


def append_arm(prior: MixtureComponents, scale: RewardScale) -> MixtureComponents:
    """Return ``prior`` with one more arm, whose mean and variance come from ``scale``."""
    index, variance = prior.mean.shape[1], scale.between_variance
    return prior._replace(
        mean=np.insert(prior.mean, index, scale.mean, axis=1),
        mean_variance=np.insert(prior.mean_variance, index, variance, axis=1),
    )
