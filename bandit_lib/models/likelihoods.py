# Exported from chapters/22_rewards.ipynb.
# Edit it there, and run `make refresh`.
"""Likelihoods: how a reward depends on the latent value f that a linear model predicts."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, logit

from bandit_lib.core.compilation import jit
from bandit_lib.core.grouping import group_rows
from bandit_lib.core.types import FloatArray, IntArray
from bandit_lib.models.robust import compute_clip_threshold, compute_robust_moments
from bandit_lib.persistence.declaration import Sizes, require, serializable

type Moments = tuple[FloatArray, FloatArray]
"""Means and variances."""
type Observations = tuple[IntArray, IntArray, FloatArray]
"""Row indices, arms and standardized rewards."""

MAX_STEP = 4.0
"""The furthest that a pseudo-observation lies from the latent value, on a logit scale."""
NOISE_PRIOR_WEIGHT = 30
"""The number of rewards that the pooled noise counts for in an arm's own estimate."""


def concatenate_moments(parts: list[Moments]) -> Moments:
    """Join the moments of consecutive blocks of rows."""
    if len(parts) == 1:
        return parts[0]
    mean, variance = map(np.concatenate, zip(*parts, strict=True))
    return mean, variance


@jit
def _list_outcomes(
    arms: IntArray,
    y: FloatArray,
    means: FloatArray,
    loss: float,
    win: float,
    min_probability: float,
) -> Observations:
    rows = np.empty(means.size, np.int64)
    updated = np.empty(means.size, np.int64)
    count = 0
    outcomes, level = np.empty(means.size), loss + min_probability * (win - loss)
    for row, arm in np.ndindex(means.shape):
        is_implied = means.shape[1] == 2 or (y[row] == win and means[row, arm] > level)
        if is_implied or arm == arms[row]:
            rows[count], updated[count] = row, arm
            outcomes[count] = y[row] if arm == arms[row] else loss + win - y[row]
            count += 1
    return rows[:count], updated[:count], outcomes[:count]


@serializable(scale=">0")
@dataclass(frozen=True, eq=False)
class Likelihood:
    """The base class. A reward is ``offset`` + ``scale`` × y, and y has the mean g(f).

    A subclass supplies `linearize` and, unless g is the identity, g and its inverse.
    """

    offset: float = 0.0
    scale: float = 1.0
    outcomes: tuple[float, float] | None = None
    """If exactly one arm wins each round, the values of y for a loss and a win."""
    min_win_probability: float = 0.2
    """An arm with a lower win probability skips the loss that another's win implies."""

    def standardize(self, rewards: FloatArray) -> FloatArray:
        """Return y."""
        return (rewards - self.offset) / self.scale

    def compute_mean(self, latent: FloatArray) -> FloatArray:
        """Return g(f)."""
        return latent

    def compute_latent(self, mean: FloatArray) -> FloatArray:
        """Return the f for which g(f) is ``mean``."""
        return mean

    def compute_prior_mean(self, y: FloatArray, weights: FloatArray) -> float:
        """Return a typical f, which is 0 if ``offset`` and ``scale`` suit the rewards."""
        return 0.0

    def linearize(self, arms: IntArray, y: FloatArray, latent: FloatArray) -> Moments:
        """Return the targets and precisions of Gaussian observations of f that match y.

        For one reward, the arguments are scalars.
        """
        raise NotImplementedError

    def fit(
        self, arms: IntArray, y: FloatArray, latent: FloatArray, weights: FloatArray
    ) -> Self:
        """Return the likelihood with its own parameters fitted to these rows."""
        return self

    def infer_rewards(
        self, arms: IntArray, y: FloatArray, latents: FloatArray
    ) -> Observations:
        """Return what the rewards imply for all arms, given rows × arms of ``latents``."""
        assert self.outcomes
        return _list_outcomes(
            arms,
            y,
            self.compute_mean(latents),
            *self.outcomes,
            self.min_win_probability,
        )

    def compute_reward_moments(self, mean: FloatArray, variance: FloatArray) -> Moments:
        """Return the expected reward, and the variance that matches f ± 2 deviations."""
        half_width = 2 * np.sqrt(variance)
        width = (
            self.compute_mean(mean + half_width) - self.compute_mean(mean - half_width)
        ) / 4
        return self.offset + self.scale * self.compute_mean(mean), (
            self.scale * width
        ) ** 2


@jit
def _linearize_logistic(y: FloatArray, latent: FloatArray) -> Moments:
    mean = 1 / (1 + np.exp(-latent))
    # A larger precision damps the Newton step, and leaves its fixed point unchanged.
    precisions = np.maximum(mean * (1 - mean), np.abs(y - mean) / MAX_STEP) + 1e-9
    return latent + (y - mean) / precisions, precisions


@serializable("likelihood.bernoulli")
@dataclass(frozen=True, eq=False)
class BernoulliLikelihood(Likelihood):
    """y is 0 or 1, with the logit f. Its linearization is the Laplace approximation."""

    def compute_mean(self, latent: FloatArray) -> FloatArray:
        return expit(latent)

    def compute_latent(self, mean: FloatArray) -> FloatArray:
        return logit(np.clip(mean, 1e-6, 1 - 1e-6))

    def compute_prior_mean(self, y: FloatArray, weights: FloatArray) -> float:
        return float(logit((y @ weights + 0.5) / (weights.sum() + 1)))

    def linearize(self, arms: IntArray, y: FloatArray, latent: FloatArray) -> Moments:
        return _linearize_logistic(y, latent)


def _check_noise(likelihood: GaussianLikelihood, sizes: Sizes) -> None:
    is_filled = likelihood.noise_variances.size and likelihood.thresholds.size
    require(is_filled, "noise_variances and thresholds must not be empty")


@serializable(
    "likelihood.gaussian", noise_variances="* >0", thresholds="* >0", check=_check_noise
)
@dataclass(frozen=True, eq=False)
class GaussianLikelihood(Likelihood):
    """y = f + noise, where a residual is clipped to bound the influence of an outlier.

    Each array has an entry for each arm. The last entry also serves all later arms.
    """

    noise_variances: FloatArray = field(default_factory=lambda: np.ones(1))
    thresholds: FloatArray = field(default_factory=lambda: np.full(1, np.inf))

    def compute_residuals(self, y: FloatArray, latent: FloatArray) -> FloatArray:
        """Return the step from ``latent`` toward y, on the scale of f."""
        return y - latent

    def linearize(self, arms: IntArray, y: FloatArray, latent: FloatArray) -> Moments:
        limits = self.thresholds.take(arms, mode="clip")
        step = np.minimum(
            np.maximum(self.compute_residuals(y, latent), -limits), limits
        )
        return latent + step, 1 / self.noise_variances.take(arms, mode="clip")

    def fit(
        self, arms: IntArray, y: FloatArray, latent: FloatArray, weights: FloatArray
    ) -> Self:
        residuals = self.compute_residuals(y, latent)
        counts = np.append(np.bincount(arms), 0)
        thresholds = np.full(len(counts), compute_clip_threshold(residuals))
        # An arm with its own heavy tail gets its own threshold, so rare payoffs count.
        for arm, rows in group_rows(arms):
            if len(rows) > 8:
                thresholds[arm] = max(
                    thresholds[arm], compute_clip_threshold(residuals[rows])
                )
        clipped = residuals.clip(-thresholds[arms], thresholds[arms])
        # An error common to an arm's rewards is for the model to remove, and not noise.
        common = np.bincount(arms, clipped) / (np.bincount(arms) + 1)
        squares = weights * (clipped - common[arms]) ** 2
        pooled = (squares.sum() + 1) / (weights.sum() + 1)
        sums, totals = (np.bincount(arms, v, len(counts)) for v in (squares, weights))
        variances = (sums + NOISE_PRIOR_WEIGHT * pooled) / (totals + NOISE_PRIOR_WEIGHT)
        return replace(self, noise_variances=variances, thresholds=thresholds)

    def compute_reward_moments(self, mean: FloatArray, variance: FloatArray) -> Moments:
        return self.offset + self.scale * mean, self.scale**2 * variance


@serializable("likelihood.gamma")
@dataclass(frozen=True, eq=False)
class GammaLikelihood(GaussianLikelihood):
    """y is positive, with the mean exp(f) and a deviation in proportion to that."""

    def compute_mean(self, latent: FloatArray) -> FloatArray:
        return np.exp(np.minimum(latent, 100))

    def compute_latent(self, mean: FloatArray) -> FloatArray:
        return np.log(np.maximum(mean, 1e-9))

    def compute_residuals(self, y: FloatArray, latent: FloatArray) -> FloatArray:
        return y * self.compute_mean(-latent) - 1

    def linearize(self, arms: IntArray, y: FloatArray, latent: FloatArray) -> Moments:
        targets, precisions = super().linearize(arms, y, latent)
        damping = np.maximum((targets - latent) / MAX_STEP, 1)
        return latent + (targets - latent) / damping, precisions * damping

    compute_reward_moments = Likelihood.compute_reward_moments


@serializable("reward_support")
class RewardSupport(NamedTuple):
    """The values that the selected likelihood allows."""

    low: float = -np.inf
    high: float = np.inf
    is_discrete: bool = False  # whether only ``low`` and ``high`` themselves occur

    def contains(self, rewards: FloatArray) -> bool:
        """Return True if all ``rewards`` are allowed."""
        values, (low, high, is_discrete) = rewards.tolist(), self
        return {low, high}.issuperset(values) if is_discrete else min(values) >= low


class RewardType(NamedTuple):
    """How a policy models its rewards."""

    likelihood: Likelihood
    support: RewardSupport
    is_hurdle: bool = False  # then ``likelihood`` is for rewards above the lowest


MIN_MISS_SHARE = 0.25
"""If this share of the rewards is the lowest one, they are conversions times amounts."""


def match_binary(rewards: FloatArray) -> RewardType | None:
    """Match rewards that take two values."""
    low, high = float(rewards.min()), float(rewards.max())
    if low == high or np.any((rewards != low) & (rewards != high)):
        return None
    support = RewardSupport(low, high, True)
    return RewardType(BernoulliLikelihood(low, high - low), support)


def match_hurdle(rewards: FloatArray) -> RewardType | None:
    """Match conversions times amounts."""
    low = float(rewards.min())
    amounts = rewards[rewards > low] - low
    miss_count = len(rewards) - len(amounts)
    if not len(amounts) or miss_count <= max(MIN_MISS_SHARE * len(rewards), 1):
        return None
    scale = float(amounts.clip(max=compute_clip_threshold(amounts)).mean())
    return RewardType(GammaLikelihood(low, scale), RewardSupport(low), is_hurdle=True)


def match_real(rewards: FloatArray) -> RewardType:
    """Match any rewards. If all are equal, the support has only that value."""
    median, _, std = compute_robust_moments(rewards)
    support = (
        RewardSupport() if np.ptp(rewards) else RewardSupport(median, median, True)
    )
    return RewardType(GaussianLikelihood(median, std or 1.0), support)


REWARD_MATCHERS = [match_binary, match_hurdle, match_real]


def infer_reward_type(rewards: FloatArray) -> RewardType:
    """Return the first match of `REWARD_MATCHERS`."""
    return next(filter(None, (match(rewards) for match in REWARD_MATCHERS)))
