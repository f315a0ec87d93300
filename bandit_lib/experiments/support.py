"""Importance weights, and how much of a policy's probability mass they account for."""

import math
from typing import NamedTuple, Self

import numpy as np

from bandit_lib.core.types import FloatArray, IntArray
from bandit_lib.experiments.logs import InsufficientDataError, Log

MAX_MISSING_MASS = 0.2
"""The largest fraction of a policy's decisions that may lie outside the log's support."""
MIN_EFFECTIVE_SIZE = 10
"""The smallest effective sample size from which an estimate is computed."""

_ROUNDING_TOLERANCE = 0.01
_DETECTION_STANDARD_ERRORS = 2
_REJECTION_STANDARD_ERRORS = 5
_MAX_LISTED_ROWS = 3


class Support(NamedTuple):
    """A summary of the probability mass that the logging policy never samples.

    The expected importance weight is 1 minus that mass.
    """

    mean_weight: float = 1.0
    standard_error: float = 0.0
    known_missing_mass: float = 0.0
    """The mass on arms that were never logged, or that a propensity of 1 excludes."""

    @classmethod
    def from_weights(
        cls, log: Log, weights: FloatArray, known_missing_mass: float = 0.0
    ) -> Self:
        """Summarize the weights of ``log``, of which at least one is positive."""
        mean = float(weights.mean())
        # A sample that lacks its large weights also understates their variance.
        variance = max(weights.var(), np.mean(weights**2) / mean - 1)
        variance *= log.compute_design_effect(weights)
        return cls(mean, math.sqrt(variance / len(weights)), known_missing_mass)

    @property
    def unexplained_deficit(self) -> float:
        """The amount by which the mean weight is below 1 - `known_missing_mass`."""
        return max(1 - self.known_missing_mass - self.mean_weight, 0)

    def has_significant_deficit(self) -> bool:
        """Return True if `unexplained_deficit` is too large to be sampling error."""
        limit = _DETECTION_STANDARD_ERRORS * self.standard_error
        return self.unexplained_deficit > limit and not math.isclose(
            self.mean_weight + self.known_missing_mass, 1
        )


def compute_effective_size(weights: FloatArray) -> float:
    """Return Kish's effective sample size of ``weights``."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def check_effective_size(size: float, cause: str) -> None:
    """Raise `InsufficientDataError`, naming ``cause``, if ``size`` is too small."""
    if size < MIN_EFFECTIVE_SIZE:
        raise InsufficientDataError(
            f"the effective sample size is {size:.1f}, and at least "
            f"{MIN_EFFECTIVE_SIZE} is needed; {cause}"
        )


def compute_unlogged_mass(log: Log, probabilities: FloatArray) -> FloatArray:
    """Return each arm's mean probability if it never occurs in ``log``, and else 0."""
    return probabilities.mean(axis=0) * (log.arm_counts == 0)


def check_unlogged_mass(log: Log, probabilities: FloatArray, limit: float) -> None:
    """Raise `InsufficientDataError` if the arms absent from ``log`` exceed ``limit``."""
    mass = compute_unlogged_mass(log, probabilities)
    if mass.sum() > limit:
        raise InsufficientDataError(
            f"the policy may play arm {log.arms[mass.argmax()]!r}, which never occurs in "
            "the log; exclude it with remove_arm or allowed, or log it first"
        )


def compute_weights(log: Log, probabilities: FloatArray) -> tuple[FloatArray, float]:
    """Return the importance weights of a policy, and its known missing mass."""
    propensities = log.get_propensities()
    check_unlogged_mass(log, probabilities, MAX_MISSING_MASS)
    target = log.get_logged_entries(probabilities)
    deterministic = propensities == 1
    excluded_mass = np.mean(deterministic * (1 - target))
    if excluded_mass > MAX_MISSING_MASS:
        raise InsufficientDataError(
            f"{excluded_mass:.0%} of the policy's decisions differ from the log in rows "
            "with no exploration (a propensity of 1); if no other arm was available "
            "there, pass allowed"
        )
    unlogged_mass = np.mean(~deterministic * (probabilities @ (log.arm_counts == 0)))
    weights = target / propensities
    if not weights.any():
        check_effective_size(0, "the policy never selects the logged arm")
    # Clipping only lowers the mean, and stops one outlier from masking a general excess.
    for values in (weights, np.minimum(weights, math.sqrt(len(log)))):
        mean, standard_error, _ = Support.from_weights(log, values)
        if mean - 1 > _ROUNDING_TOLERANCE + _REJECTION_STANDARD_ERRORS * standard_error:
            raise InsufficientDataError(
                f"the importance weights average {weights.mean():.2f} instead of 1: the "
                "propensities are too small, or rows were filtered out. The largest are "
                f"at {describe_rows(log, weights, find_rows_above(weights, 0))}"
            )
    return weights, float(excluded_mass + unlogged_mass)


def check_support(support: Support) -> None:
    """Raise `InsufficientDataError` if the missing mass clearly exceeds the limit."""
    margin = _REJECTION_STANDARD_ERRORS * support.standard_error
    if 1 - support.mean_weight > MAX_MISSING_MASS + margin:
        raise InsufficientDataError(
            f"the importance weights average {support.mean_weight:.2f} instead of 1: the "
            "propensities are too large, rows were filtered out, or the logging policy "
            "could not select this policy's arms (if they were unavailable, pass allowed)"
        )


def select_clipping_threshold(weights: FloatArray) -> float:
    """Return the observed weight at which clipping minimizes the estimated squared error.

    In units of the residual variance, that error is the squared missing mass of the
    clipped weights (the bias) plus their mean square over the row count (the variance).
    """
    thresholds, row_count = np.sort(weights[weights > 0]), len(weights)
    clipped_counts = np.arange(len(thresholds))[::-1]
    sums = np.cumsum(thresholds) + clipped_counts * thresholds
    squares = np.cumsum(thresholds**2) + clipped_counts * thresholds**2
    errors = np.maximum(1 - sums / row_count, 0) ** 2 + squares / row_count**2
    return float(thresholds[errors.argmin()])


def has_extreme_weights(weights: FloatArray, threshold: float) -> bool:
    """Return True if clipping at ``threshold`` over doubles the effective sample size."""
    clipped_size = compute_effective_size(np.minimum(weights, threshold))
    return clipped_size > 2 * compute_effective_size(weights)


def find_rows_above(weights: FloatArray, threshold: float) -> IntArray:
    """Return the rows whose weight exceeds ``threshold``, largest weight first."""
    rows = np.flatnonzero(weights > threshold)
    return rows[np.argsort(-weights[rows], kind="stable")]


def describe_rows(log: Log, weights: FloatArray, rows: IntArray) -> str:
    """Format the first few ``rows``, each with its propensity and weight."""
    propensities = log.get_propensities()
    return ", ".join(
        f"row {row} (propensity {propensities[row]:.3g}, weight {weights[row]:,.1f})"
        for row in rows[:_MAX_LISTED_ROWS]
    )
