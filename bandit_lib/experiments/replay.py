"""The replay estimator, which evaluates a learning policy by rejection sampling."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
lazy from scipy.special import ndtr, stdtrit

from bandit_lib.core.protocols import is_compiled
from bandit_lib.core.types import BoolArray, FloatArray, IntArray
from bandit_lib.experiments import support
from bandit_lib.experiments.contexts import is_raw
from bandit_lib.experiments.estimators import (
    Estimate,
    compute_sample_mean,
    create_estimate,
)
from bandit_lib.experiments.logs import InsufficientDataError, Log
from bandit_lib.experiments.simulation import clone_agent
from bandit_lib.features.table_encoder import TableEncoder

MAX_DECISIONS = 30_000
"""The most decisions requested from a policy, unless ``steps`` is given."""

_MAX_UNLOGGED_MASS = 0.01
"""Stricter than for a fixed policy: a learner keeps selecting an arm with no rewards."""


def estimate_replay(
    policy: Any,
    log: Log,
    steps: int | None,
    runs: int,
    critical_value: float,
    rng: np.random.Generator,
) -> Estimate:
    """Return the mean reward of ``runs`` replays, each on its own segment of ``log``.

    A row is sampled with a probability inversely proportional to its propensity, which
    makes the log uniform, and is accepted if the policy then selects the logged arm.
    """
    if log.layout is not None:
        raise InsufficientDataError(
            "replay needs one arm per decision, and this is a log of slates"
        )
    propensities = log.get_propensities()
    usable, min_row = _find_usable_rows(log)
    acceptance_rate = propensities[min_row]
    sampled = usable & (rng.random(len(log)) * propensities < acceptance_rate)
    limit = None if steps else MAX_DECISIONS // runs
    accepted, scanned_count = [], 0
    for segment in np.array_split(np.arange(len(log)), runs):
        candidates = segment[sampled[segment]]
        rows = _replay_rows(clone_agent(policy, rng), log, candidates[:limit], steps)
        accepted.append(rows)
        if len(rows) == steps:
            scanned_count += rows[-1] + 1 - segment[0]
        elif limit is not None and len(candidates) > limit:
            scanned_count += candidates[limit] - segment[0]
        else:
            scanned_count += len(segment)
    round_count = min(map(len, accepted))
    support.check_effective_size(
        runs * round_count,
        f"replay accepts rows at a rate of {acceptance_rate:.3g}, the propensity of row "
        f"{min_row}; log more rows, or use a larger explore",
    )
    # Under full support, each scanned row is accepted with probability acceptance_rate.
    expected_count = scanned_count * acceptance_rate
    support_summary = support.Support(
        sum(map(len, accepted)) / expected_count,
        math.sqrt((1 - acceptance_rate) / expected_count),
    )
    support.check_support(support_summary)
    rewards = log.rewards[np.array([rows[:round_count] for rows in accepted])]
    mean = compute_sample_mean(rewards.ravel())
    if runs > 1:  # Student's interval over the runs
        mean = mean._replace(variance=rewards.mean(axis=1).var(ddof=1) / runs)
        critical_value = float(stdtrit(runs - 1, ndtr(critical_value)))
    return create_estimate(mean, support_summary, log, critical_value)


def _find_usable_rows(log: Log) -> tuple[BoolArray, int]:
    """Return a mask of the rows with an allowed arm, and the row that sets the rate.

    That row has the smallest propensity, not counting those with extreme weights.
    """
    # A learning policy may select any arm, so the log must support the uniform policy.
    mask = np.ones((len(log), len(log.arms))) if log.allowed is None else log.allowed
    uniform: FloatArray = mask / mask.sum(axis=1, keepdims=True)
    support.check_unlogged_mass(log, uniform, _MAX_UNLOGGED_MASS)
    weights, _ = support.compute_weights(log, uniform)
    threshold = support.select_clipping_threshold(weights)
    if not support.has_extreme_weights(weights, threshold):
        threshold = math.inf
    rows = np.flatnonzero((weights > 0) & (weights <= threshold))
    return weights > 0, int(rows[log.get_propensities()[rows].argmin()])


def _replay_rows(policy: Any, log: Log, rows: IntArray, steps: int | None) -> list[int]:
    """Update ``policy`` on the ``rows`` where it selects the logged arm; return those."""
    accepted: list[int] = []
    clear_pending = getattr(policy, "clear_pending", None)
    for index, (row, column) in enumerate(
        zip(rows.tolist(), log.arm_indices[rows].tolist(), strict=True)
    ):
        if index == 1:  # the first context has fixed the policy's feature names
            log = _simplify_contexts(policy, log)
        if log.select_arm_index(policy, row) == column:
            x, reward = log.get_context(row, column), log.rewards.item(row)
            policy.update(log.arms[column], reward, x)
            accepted.append(row)
            if len(accepted) == steps:
                break
        elif clear_pending:  # this decision will get no reward
            clear_pending()
    return accepted


def _simplify_contexts(policy: Any, log: Log) -> Log:
    """Return ``log`` with no contexts, or unnamed ones, if ``policy`` reads it the same."""
    # A user's subclass may read a context by name.
    if log.X is None or not type(policy).__module__.startswith("bandit_lib."):
        return log
    if is_compiled(policy, has_contexts=True):
        return replace(log, X=None)
    if is_raw(log.X) or policy.features != log.features:
        return log
    # Any other encoder rejects NaN, and needs the names for its error message.
    is_valid = isinstance(policy._encoder, TableEncoder) or not np.isnan(log.X).any()
    return replace(log, features=None) if is_valid else log
