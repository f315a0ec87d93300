"""Tests that trigger an early refit, or forced pulls of an arm."""

import math
from dataclasses import replace

import numpy as np

from bandit_lib.core.types import FloatArray
from bandit_lib.models.robust import compute_robust_moments
from bandit_lib.tuning.config import Config
from bandit_lib.tuning.drift import find_drop
from bandit_lib.tuning.model_selection import ALARM_ROWS
from bandit_lib.tuning.replay_buffer import REWARD, ReplayBuffer
from bandit_lib.tuning.snapshot import Snapshot, TuningState

CHECK_INTERVAL = 128
"""The alarms are checked once in this many rewards."""


def check_alarms(
    snapshot: Snapshot, added_count: int, config: Config
) -> tuple[TuningState, bool]:
    """Return the new state, and whether the rewards dropped or too many errors were large.

    The errors reveal what the model has no term for, such as a new flag or a new region.
    """
    buffer, model, state = snapshot
    now, elapsed = buffer.reward_count, buffer.reward_count - state.last_refit
    unchecked_count = added_count + (now - added_count) % CHECK_INTERVAL
    arms, rewards, X, _ = buffer.take_latest(
        min(unchecked_count, elapsed, ALARM_ROWS)
    ).get_arrays()
    errors = np.abs(rewards - model.predict_rows(arms, X))
    count = state.large_error_count + int(np.sum(errors > state.error_threshold))
    expected = elapsed / 100
    error_score = (count - expected) / math.sqrt(2 * expected + 4)
    drop_score, _ = find_drop(buffer.table.array[-ALARM_ROWS:, REWARD], elapsed)
    is_alarm = (
        elapsed >= state.alarm_delay
        and max(error_score, drop_score) > config.alarm_level
    )
    return replace(state, large_error_count=count), is_alarm


def plan_outlier_trials(buffer: ReplayBuffer, arm_count: int) -> FloatArray:
    """Return the pulls that each arm must be given in order to tell outliers from rare payoffs.

    Clipping hides a rare payoff until it recurs, which needs pulls of an arm whose estimate
    is low. So if an arm's unclipped mean exceeds the mean of the latest clipped rewards,
    it gets n^(2/3) of the n pulls, for each outlier in the later half of its rewards.
    """
    arms, rewards, _, weights = buffer.get_arrays()
    center, threshold, _ = compute_robust_moments(rewards)
    is_outlier = rewards > center + threshold
    outlier_arms, forced_counts = np.unique(arms[is_outlier]), np.zeros(arm_count)
    level = rewards[-ALARM_ROWS:].clip(center - threshold, center + threshold).mean()
    for arm in outlier_arms[outlier_arms >= 0]:
        is_arm_row = arms == arm
        pulls = weights[is_arm_row].sum()
        if rewards[is_arm_row] @ weights[is_arm_row] > level * pulls:
            recent_count = max(is_outlier[is_arm_row][is_arm_row.sum() // 2 :].sum(), 1)
            quota = recent_count * weights.sum() ** (2 / 3) / len(outlier_arms)
            forced_counts[arm] = max(quota - pulls, 0)
    return np.floor(forced_counts)
