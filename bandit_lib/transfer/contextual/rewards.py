"""How rewards enter a task's posterior: clipped and Gaussian, or 0/1 and probit."""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr, ndtri

from bandit_lib.core.compilation import jit
from bandit_lib.core.types import BoolArray, FloatArray, IntArray
from bandit_lib.models.likelihoods import Moments
from bandit_lib.persistence.declaration import serializable
from bandit_lib.transfer.contextual.posterior import (
    Components,
    condition_components,
    predict_mixture,
)

CLIP_FACTOR = 3.0
"""The distance from the median at which rewards are clipped, in 90% quantiles of it."""
MIN_PRECISION = 1e-100


@serializable("contextual.link", scale=">0")
class RewardLink(NamedTuple):
    """The mean reward is Φ(``offset`` + f) if binary, and ``offset`` + ``scale`` f if not.

    Either way, the latent value f is in units of the noise.
    """

    is_binary: bool
    offset: float
    scale: float
    low: float
    high: float

    @classmethod
    def fit(cls, rewards: FloatArray, weights: FloatArray) -> Self:
        """Return the link whose ``scale`` is the deviation of the clipped rewards."""
        if ((rewards == 0) | (rewards == 1)).all():
            rate = (rewards @ weights + 0.5) / (weights.sum() + 1)
            return cls(True, float(ndtri(rate)), 1.0, 0.0, 1.0)
        median = float(np.median(rewards))
        distances = np.abs(rewards - median)[rewards != median]
        if not len(distances):
            return cls(False, median, 1.0, median, median)
        limit = CLIP_FACTOR * float(np.quantile(distances, 0.9, method="lower"))
        clipped = np.clip((rewards - median) / limit, -1, 1)
        offset, scale = median + limit * clipped.mean(), limit * clipped.std()
        return cls(False, float(offset), float(scale), median - limit, median + limit)

    @property
    def is_discrete(self) -> bool:
        """Whether the only rewards that it can represent are ``low`` and ``high``."""
        return self.is_binary or self.low == self.high

    def find_outliers(self, rewards: FloatArray) -> BoolArray:
        """Return True for each reward that the link cannot represent as it is."""
        if self.is_discrete:
            return np.logical_and(rewards != self.low, rewards != self.high)
        return np.logical_or(rewards < self.low, rewards > self.high)

    def compute_reward_moments(self, mean: FloatArray, variance: FloatArray) -> Moments:
        """Return the expected reward and its width, given the moments of f."""
        if not self.is_binary:
            return self.offset + self.scale * mean, self.scale * np.sqrt(variance)
        center, half_width = self.offset + mean, 2 * np.sqrt(variance)
        width = (ndtr(center + half_width) - ndtr(center - half_width)) / 4
        return ndtr(center / np.sqrt(1 + variance)), width


@jit
def compute_probit_site(
    mean: float, variance: float, offset: float, reward: float
) -> tuple[float, float]:
    """Return the Gaussian observation (target, precision) that matches a 0/1 reward.

    It gives f ~ N(``mean``, ``variance``) the same posterior mean and variance.
    """
    sign, std = 2 * reward - 1, math.sqrt(1 + variance)
    margin = min(max(sign * (offset + mean) / std, -6.0), 6.0)
    density = math.sqrt(2 / math.pi) * math.exp(-(margin**2) / 2)
    hazard = density / math.erfc(-margin / math.sqrt(2))
    curvature = hazard * (hazard + margin) / std**2
    target = mean + sign * hazard / std / curvature
    return target, curvature / (1 - curvature * variance)


@jit
def condition_groups(
    groups: tuple[Components, ...],
    arm: int,
    phi: FloatArray,
    target: float,
    precision: float,
) -> None:
    """Add a Gaussian observation of f in place, or remove it if ``precision`` < 0."""
    if abs(precision) > MIN_PRECISION:
        for components in groups:
            condition_components(components, arm, phi, target, 1 / precision)


@jit
def condition_on_rewards(
    groups: tuple[Components, ...],
    link: RewardLink,
    arms: IntArray,
    rewards: FloatArray,
    Phi: FloatArray,
    weights: FloatArray,
    sites: FloatArray,
) -> None:
    """Add the rows in place, and write each one's (target, precision) into ``sites``.

    A row's earlier site is removed first, so a second call is a pass of expectation
    propagation.
    """
    for row, arm in enumerate(arms):
        phi, weight = Phi[row], weights[row]
        condition_groups(groups, arm, phi, sites[row, 0], -sites[row, 1])
        if not link.is_binary:
            reward = min(max(rewards[row], link.low), link.high)
            sites[row, 0], sites[row, 1] = (reward - link.offset) / link.scale, weight
            condition_groups(groups, arm, phi, sites[row, 0], weight)
            continue
        shift, total, used = 0.0, MIN_PRECISION / 2, 0.0
        while used < weight:  # a large weight is added in growing parts
            part = min(max(1.0, used / 4), weight - used)
            context = phi.reshape(1, 1, len(phi))
            mean, variance = predict_mixture(groups, context, arms[row : row + 1])
            target, precision = compute_probit_site(
                mean[0, 0], variance[0, 0], link.offset, rewards[row]
            )
            condition_groups(groups, arm, phi, target, part * precision)
            shift, total = shift + part * precision * target, total + part * precision
            used += part
        sites[row, 0], sites[row, 1] = shift / total, total
