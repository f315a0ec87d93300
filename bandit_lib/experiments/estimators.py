"""Estimators of a fixed policy's mean reward from a log."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bandit_lib.core.types import FloatArray, IntArray
from bandit_lib.experiments import support
from bandit_lib.experiments.intervals import WeightedMean, compute_interval
from bandit_lib.experiments.logs import Log
from bandit_lib.experiments.reward_model import predict_cross_fitted
from bandit_lib.experiments.support import Support, compute_effective_size

_MIN_REPORTED_MASS = 0.001


class Estimate(NamedTuple):
    """A mean reward per arm shown, with its confidence interval.

    ``value`` is the estimate, and the interval runs from ``low`` to ``high``.
    """

    value: float
    low: float
    high: float
    effective_size: float
    """The number of on-policy decisions that would be about as informative."""


def create_estimate(
    mean: WeightedMean, support_summary: Support, log: Log, critical_value: float
) -> Estimate:
    """Return ``mean`` with its confidence interval and effective sample size."""
    terms = mean.baseline + mean.weights * mean.residuals
    mean = mean._replace(design_effect=log.compute_design_effect(terms))
    interval = compute_interval(mean, support_summary, log.rewards, critical_value)
    return Estimate(*interval, compute_effective_size(mean.weights))


def compute_sample_mean(rewards: FloatArray) -> WeightedMean:
    """Return the unweighted mean of ``rewards``."""
    value = float(rewards.mean())
    mean = _compute_mean(np.ones(len(rewards)), rewards - value, value)
    return mean._replace(value=value)  # avoids the rounding error of the residuals


@dataclass(frozen=True, eq=False)
class FixedPolicyEstimators:
    """The estimators for one policy on one log, which share weights and predictions."""

    log: Log
    probabilities: FloatArray
    """The policy's probability of each arm, as rows × arms."""
    critical_value: float
    rng: np.random.Generator

    def estimate_ips(self) -> Estimate:
        """Return the inverse propensity score estimate, the mean of weight × reward."""
        weights, rewards = self._weights, self.log.rewards
        support_summary = self._check_weights(weights)
        return self._add_interval(_compute_mean(weights, rewards, 0.0), support_summary)

    def estimate_self_normalised(self) -> Estimate:
        """Return the weighted mean of the rewards."""
        support_summary = self._check_weights(self._weights)
        weights = self._weights / support_summary.mean_weight
        value = float(np.mean(weights * self.log.rewards))
        mean = _compute_mean(weights, self.log.rewards - value, value)
        return self._add_interval(mean._replace(value=value), support_summary)

    def estimate_doubly_robust(self) -> Estimate:
        """Return the predicted reward of the policy plus the mean weighted residual."""
        return self._estimate_corrected(self._weights)

    def estimate_shrinkage(self) -> Estimate:
        """Return the doubly robust estimate with clipped weights.

        This is the pessimistic shrinkage of Su, Dimakopoulou, Krishnamurthy and Dudík,
        "Doubly robust off-policy evaluation with shrinkage", ICML 2020.
        """
        return self._estimate_corrected(self._clipped_weights)

    def estimate_direct(self) -> Estimate:
        """Return the predicted reward of the policy, which needs no propensities.

        The interval spans this value and the doubly robust interval that uses the arms'
        frequencies as propensities, so residuals that contradict the model widen it.
        """
        log, rewards = self.log, self.log.rewards
        minimum, maximum = float(rewards.min()), float(rewards.max())
        value = float(np.clip(self._baseline.mean(), minimum, maximum))
        inverse_counts = 1 / np.maximum(log.arm_counts, 1)
        weights = log.get_logged_entries(self.probabilities * inverse_counts)
        if (size := compute_effective_size(weights)) < support.MIN_EFFECTIVE_SIZE:
            return Estimate(value, minimum, maximum, size)
        missing_mass = support.compute_unlogged_mass(log, self.probabilities).sum()
        corrected = self._add_interval(
            self._correct_baseline(weights / weights.mean()),
            Support(known_missing_mass=missing_mass),
        )
        low, high = min(corrected.low, value), max(corrected.high, value)
        return Estimate(value, low, high, size)

    def has_extreme_weights(self) -> bool:
        """Return True if the largest weights dominate the effective sample size."""
        return support.has_extreme_weights(self._weights, self._clipped_weights.max())

    def describe_missing_mass(self) -> str | None:
        """Format the known or significant missing mass, or return None if it is small."""
        weights = self._clipped_weights if self.has_extreme_weights() else self._weights
        support_summary = Support.from_weights(
            self.log, weights, self._weights_and_missing_mass[1]
        )
        mass = support_summary.known_missing_mass
        if support_summary.has_significant_deficit():
            mass += support_summary.unexplained_deficit
        if mass < _MIN_REPORTED_MASS:
            return None
        return (
            f"the importance weights do not account for {mass:.1%} of the policy's "
            "decisions, and the intervals allow for any reward there. If some arms were "
            "unavailable, pass allowed"
        )

    def find_clipped_rows(self) -> IntArray:
        """Return the rows whose weights `estimate_shrinkage` clips, largest first."""
        return support.find_rows_above(self._weights, self._clipped_weights.max())

    def describe_clipping(self) -> str:
        """Format the clipping threshold and the rows with the largest weights."""
        count, threshold = len(self.find_clipped_rows()), self._clipped_weights.max()
        return (
            f"shrinkage clips {count:,} of {len(self.log):,} importance weights to "
            f"{threshold:,.1f}, starting with {self._describe_clipped_rows()}"
        )

    def _describe_clipped_rows(self) -> str:
        return support.describe_rows(self.log, self._weights, self.find_clipped_rows())

    @cached_property
    def _weights_and_missing_mass(self) -> tuple[FloatArray, float]:
        return support.compute_weights(self.log, self.probabilities)

    @property
    def _weights(self) -> FloatArray:
        return self._weights_and_missing_mass[0]

    @cached_property
    def _clipped_weights(self) -> FloatArray:
        threshold = support.select_clipping_threshold(self._weights)
        return np.minimum(self._weights, threshold)

    @cached_property
    def _predictions(self) -> FloatArray:
        if self.log.predictions is not None:
            return self.log.predictions
        return predict_cross_fitted(self.log, self.rng)

    @cached_property
    def _baseline(self) -> FloatArray:
        """The predicted reward of the policy in each row."""
        return np.einsum("ra,ra->r", self.probabilities, self._predictions)

    def _check_weights(self, weights: FloatArray) -> Support:
        """Return the support of ``weights``, or raise if they cannot give an estimate."""
        cause = "log more rows, or use a larger explore"
        if self.has_extreme_weights():
            cause = "the largest weights, which method='shrinkage' clips, are at "
            cause += self._describe_clipped_rows()
        support.check_effective_size(compute_effective_size(weights), cause)
        support_summary = Support.from_weights(
            self.log, weights, self._weights_and_missing_mass[1]
        )
        support.check_support(support_summary)
        return support_summary

    def _estimate_corrected(self, weights: FloatArray) -> Estimate:
        support_summary = self._check_weights(weights)
        return self._add_interval(self._correct_baseline(weights), support_summary)

    def _correct_baseline(self, weights: FloatArray) -> WeightedMean:
        log = self.log
        residuals = log.rewards - log.get_logged_entries(self._predictions)
        residuals[log.arm_indices < 0] = 0
        return _compute_mean(weights, residuals, self._baseline)

    def _add_interval(self, mean: WeightedMean, support_summary: Support) -> Estimate:
        return create_estimate(mean, support_summary, self.log, self.critical_value)


def _compute_mean(
    weights: FloatArray, residuals: FloatArray, baseline: Any
) -> WeightedMean:
    terms = baseline + weights * residuals
    variance = float(terms.var(ddof=1) / len(terms))
    return WeightedMean(terms.mean(), variance, weights, residuals, baseline)
