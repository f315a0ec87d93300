# Exported from chapters/18_unknown_models.ipynb.
# Edit it there, and run `make refresh`.
"""The policy for one task: play the largest Gittins index under a learned prior."""

import math
from typing import Any, NamedTuple

import numpy as np

from bandit_lib.core.compilation import bind_compiled, jit, jit_inline, jit_step
from bandit_lib.core.types import Data, FloatArray, RandomState, Seed
from bandit_lib.persistence.declaration import require, serializable
from bandit_lib.policies.stepwise import Steps, StepwisePolicy
from bandit_lib.transfer.bayes.components import (
    MixtureComponents,
    append_arm,
    compute_posterior,
    create_components,
)
from bandit_lib.transfer.bayes.gittins import compute_gittins_index
from bandit_lib.transfer.bayes.sampler import MixtureConfig
from bandit_lib.transfer.bayes.scale import RewardScale, estimate_scale


@serializable(
    "state.bayes_transfer",
    noise_variance_ratios="arms",
    statistics="3 arms",
    gittins_indices="arms",
    check=lambda state, sizes: require(sizes["g"], "prior has no component"),
)
class BayesState(NamedTuple):
    prior: MixtureComponents  # row 0 is the new component
    prior_scale: RewardScale
    noise_variance_ratios: FloatArray  # each arm's noise variance ÷ the pooled one
    statistics: FloatArray  # rows of pulls, sample means and squared deviations
    gittins_indices: FloatArray
    horizon: float  # 0 if it is unknown
    mean_task_length: float
    horizon_inflation: float


@jit_inline
def compute_task_posterior(
    state: BayesState, scale: RewardScale
) -> tuple[FloatArray, FloatArray, FloatArray]:
    noise_variances = scale.noise_variance * state.noise_variance_ratios
    precision = state.statistics[0] / noise_variances
    return compute_posterior(state.prior, precision, state.statistics[1])


@jit
def update_gittins_indices(state: BayesState) -> None:
    """Refit the new component to ``state.statistics``, and recompute every index."""
    prior, prior_scale, indices = state.prior, state.prior_scale, state.gittins_indices
    scale = estimate_scale(state.statistics, prior_scale)
    if scale.noise_variance == 0:  # round robin
        for arm in range(len(indices)):
            indices[arm] = -state.statistics[0, arm]
        return
    prior.mean[0], prior.mean_variance[0] = scale.mean, scale.between_variance
    observed = estimate_scale(state.statistics, RewardScale(0.0, 0.0, 0.0, 0.0))
    excess = (observed.mean - prior_scale.mean) ** 2 - 4 * prior_scale.between_variance
    is_outlier = excess > 0 and observed.weight * prior_scale.weight > 0
    prior.intercept_variance[0] = excess if is_outlier else 0.0

    t = state.statistics[0].sum()
    H = state.horizon - t - 1 if t < state.horizon else max(state.mean_task_length, t)
    H *= 1 + state.horizon_inflation * H
    weights, mean, variance = compute_task_posterior(state, scale)
    for arm in range(len(indices)):
        noise_variance = scale.noise_variance * state.noise_variance_ratios[arm]
        indices[arm] = compute_gittins_index(
            weights, mean[:, arm], variance[:, arm], noise_variance, H, indices[arm]
        )


@jit_step
def compute_bayes_scores(state: BayesState, rng: RandomState, out: FloatArray) -> None:
    for arm in range(len(out)):
        out[arm] = state.gittins_indices[arm]


@jit_step
def clip_residual(state: BayesState, arm: int, residual: float) -> float:
    """Limit ``residual`` to √(10⁴ + the task's pulls) standard deviations."""
    statistics, pulls = state.statistics, state.statistics[0, arm]
    if pulls < 2 or residual**2 <= 1e4 * statistics[2, arm] / pulls:
        return residual
    scale = estimate_scale(statistics, state.prior_scale)
    noise_variance = scale.noise_variance * state.noise_variance_ratios[arm]
    variance = max(noise_variance + scale.between_variance, statistics[2, arm] / pulls)
    limit = math.sqrt((1e4 + statistics[0].sum()) * variance)
    return min(max(residual, -limit), limit) if limit > 0 else residual


@jit_step
def update_bayes_state(
    state: BayesState, arm: int, reward: float, weight: float = 1.0
) -> None:
    statistics = state.statistics
    residual = clip_residual(state, arm, reward - statistics[1, arm])
    pulls = statistics[0, arm]
    statistics[0, arm] += weight
    statistics[1, arm] += weight * residual / statistics[0, arm]
    statistics[2, arm] += weight * residual**2 * (pulls / statistics[0, arm])
    update_gittins_indices(state)


@serializable("task.bayes_transfer")
class BayesTask(StepwisePolicy):
    """The policy that `BayesTransfer.new_task` returns.

    ``predict`` gives each arm's posterior mean and standard deviation. The width is
    infinite until the task or its learner has seen two different rewards.
    """

    steps = Steps(compute_bayes_scores, update_bayes_state, accepts_weights=True)
    state: BayesState
    task_id: str

    def __init__(self, arms: Any, task_id: str, state: BayesState, seed: Seed) -> None:
        super().__init__(arms, seed)
        update_gittins_indices(state)
        self.task_id, self.state = task_id, state

    def _compute_estimates(self) -> tuple[FloatArray, FloatArray]:
        scale = estimate_scale(self.state.statistics, self.state.prior_scale)
        if scale.noise_variance == 0:
            return np.full(self.n_slots, scale.mean), np.full(self.n_slots, np.inf)
        weights, means, variances = compute_task_posterior(self.state, scale)
        mean = weights @ means
        return mean, np.sqrt(weights @ (variances + (means - mean) ** 2))

    def _add_arm(self, features: Data) -> None:
        state = self.state
        scale = estimate_scale(state.statistics, state.prior_scale)
        self.state = state._replace(
            prior=append_arm(state.prior, scale),
            noise_variance_ratios=np.append(state.noise_variance_ratios, 1),
            statistics=np.pad(state.statistics, ((0, 0), (0, 1))),
            gittins_indices=np.append(state.gittins_indices, -np.inf),
        )
        self._defer(bind_compiled(update_gittins_indices, self.state))


def create_task_prior(
    components: MixtureComponents, scale: RewardScale, config: MixtureConfig
) -> MixtureComponents:
    """Return a new component followed by ``components``, with inflated variances."""
    counts, variance = components.task_counts, scale.between_variance
    variances = np.zeros((2, 1 + len(counts)))
    variances[0, 1:] = components.within_variance + variance / (2 * counts**2)
    variances[1, 1:] = components.intercept_variance
    prior = create_components(variances, components.mean.shape[1], scale)
    prior.task_counts[1:], prior.mean[1:] = counts, components.mean
    inflated = config.variance_inflation * components.mean_variance
    prior.mean_variance[1:] = np.minimum(inflated, variance)
    probability = config.new_component_probability
    prior.task_counts[0] = max(1, counts.sum() * probability / (1 - probability))
    return prior
