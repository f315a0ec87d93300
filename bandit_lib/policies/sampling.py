"""From scores to arms: the highest score wins, and ties are broken at random."""

import math

import numpy as np

from bandit_lib.core.compilation import jit, jit_step
from bandit_lib.core.random_state import draw_uniform
from bandit_lib.core.types import FloatArray, IntArray, RandomState

OVERFLOW_MESSAGE = "every arm's score overflowed; rescale the features or the rewards"


@jit_step
def _break_ties(scores: FloatArray, indices: IntArray, rng: RandomState) -> int:
    # Only ties for the maximum draw, so pruning the other scores changes no later choice.
    best_score, best_index, tie_count = -np.inf, -1, 0
    for index in indices:
        if scores[index] > best_score:
            best_score = scores[index]
    for index in indices:
        if scores[index] == best_score:
            tie_count += 1
            if tie_count == 1 or draw_uniform(rng) * tie_count < 1:
                best_index = index
    return best_index


@jit_step
def sample_argmax(
    scores: FloatArray, indices: IntArray, explore: float, rng: RandomState
) -> int:
    """Return the best of ``indices``, or any with probability ``explore``; -1 if NaN."""
    if explore > 0 and draw_uniform(rng) < explore:
        return int(indices[int(draw_uniform(rng) * len(indices))])
    best_score, best_index = -np.inf, -1
    for index in indices:
        if scores[index] > best_score:
            best_score, best_index = scores[index], index
        elif scores[index] == best_score:
            # Counting ties in this loop would slow a simulation by about a third.
            return _break_ties(scores, indices, rng)
    return best_index


@jit
def sample_argmax_row(
    scores: FloatArray, row: int, arms: IntArray, explore: float, rng: RandomState
) -> int:
    """Return one of ``arms`` for a row of their scores, or -1 if all are NaN."""
    column = sample_argmax(scores[row], np.arange(len(arms)), explore, rng)
    return arms[column] if column >= 0 else -1


@jit
def _sample_slate(
    scores: FloatArray,
    explore: float,
    rng: RandomState,
    columns: IntArray,
    out: IntArray,
) -> None:
    is_uniform, remaining = explore > 0 and draw_uniform(rng) < explore, columns.copy()
    for position in range(len(out)):
        if is_uniform:
            out[position] = remaining[int(draw_uniform(rng) * len(remaining))]
        else:
            out[position] = sample_argmax(scores, remaining, 0.0, rng)
        for index in range(len(remaining)):
            if remaining[index] == out[position]:
                remaining[index] = remaining[0]
        remaining = remaining[1:]


@jit_step
def sample_top_k(
    scores: FloatArray,
    explore: float,
    rng: RandomState,
    columns: IntArray,
    out: IntArray,
) -> None:
    """Write the best ``columns`` into ``out``, or any with probability ``explore``.

    It writes -1 if only NaN scores remain.
    """
    if len(out) == 1:
        out[0] = sample_argmax(scores, columns, explore, rng)
    else:
        _sample_slate(scores, explore, rng, columns, out)


@jit
def sample_top_k_rows(
    scores: FloatArray, k: int, explore: float, rng: RandomState
) -> IntArray:
    """Return rows × k columns of ``scores``, by `sample_top_k`."""
    selected, columns = np.empty((len(scores), k), np.int64), np.arange(scores.shape[1])
    for row in range(len(scores)):
        sample_top_k(scores[row], explore, rng, columns, selected[row])
    return selected


def get_selected_arms(arms: IntArray, columns: IntArray) -> IntArray:
    """Return the arms of the ``columns`` that `sample_top_k` wrote."""
    if (columns.item() if columns.size == 1 else columns.min()) < 0:
        raise ValueError(OVERFLOW_MESSAGE)
    return arms[columns]


@jit
def _average_ties(draws: FloatArray, levels: FloatArray) -> FloatArray:
    """Return the mean over draws of each column's share of the ties at ``levels``."""
    row_count, draw_count, arm_count = draws.shape
    out = np.zeros((row_count, arm_count))
    for row, draw in np.ndindex(row_count, draw_count):
        scores, level, tie_count = draws[row, draw], levels[row, draw], 0
        for score in scores:
            tie_count += score == level
        for column in range(arm_count):
            out[row, column] += (scores[column] == level) / tie_count
    return out / draw_count


def compute_position_probabilities(draws: FloatArray, position: int = 0) -> FloatArray:
    """Return each column's probability of that position in `sample_top_k`, for explore=0.

    ``draws`` is rows × draws × columns of scores, and the result is rows × columns.
    """
    if position:
        levels = -np.partition(-draws, position)[..., position]
    else:
        levels = np.fmax.reduce(draws, axis=-1)
    probabilities = _average_ties(draws, levels)
    if math.isnan(probabilities.sum()):
        raise ValueError(OVERFLOW_MESSAGE)
    return probabilities
