"""Score tests that propose terms for an additive model, from its residuals."""

import itertools
import math
from collections.abc import Container, Iterator
from typing import NamedTuple

import numpy as np

from bandit_lib.core.compilation import jit, jit_simd
from bandit_lib.core.types import FloatArray, IntArray
from bandit_lib.features.binning import Binning
from bandit_lib.models.additive import NONE, Term
from bandit_lib.tuning.config import Config

type Statistics = tuple[tuple[int, int, bool], FloatArray]
"""The first three fields of a `Term`, and its scores and Fisher informations by head."""


class Residuals(NamedTuple):
    """Binned rows, sorted by arm, with the likelihood's gradient and curvature."""

    binning: Binning
    linear: FloatArray
    bins: np.ndarray
    bounds: IntArray  # each arm's rows lie between two neighboring entries
    gradients: FloatArray
    precisions: FloatArray


@jit_simd
def _project_histogram(
    left_bins: np.ndarray,
    right_bins: np.ndarray,
    left: FloatArray,
    right: FloatArray,
    bounds: IntArray,
    gradients: FloatArray,
    precisions: FloatArray,
) -> FloatArray:
    """Return 2 × heads × features: the scores and informations of two bases' product."""
    sums = np.zeros((2, len(bounds) - 1, left.shape[1] * right.shape[1]))
    histogram = np.empty((2, len(left), len(right)))
    powers = (left.T.copy(), right), ((left**2).T.copy(), right**2)
    for head in range(len(bounds) - 1):
        if bounds[head] < bounds[head + 1]:
            histogram[:] = 0
            for row in range(np.uint64(bounds[head]), np.uint64(bounds[head + 1])):
                histogram[0, left_bins[row], right_bins[row]] += gradients[row]
                histogram[1, left_bins[row], right_bins[row]] += precisions[row]
            for order, (rows, columns) in enumerate(powers):
                projected = rows @ histogram[order] @ columns
                for index, value in enumerate(projected.flat):
                    sums[order, head, index] = value
    return sums


@jit
def _sum_linear(
    linear: FloatArray, bounds: IntArray, gradients: FloatArray, precisions: FloatArray
) -> FloatArray:
    sums = np.zeros((2, len(bounds) - 1, linear.shape[1]))
    for head in range(len(bounds) - 1):
        for row in range(bounds[head], bounds[head + 1]):
            for j in range(linear.shape[1]):
                sums[0, head, j] += gradients[row] * linear[row, j]
                sums[1, head, j] += precisions[row] * linear[row, j] ** 2
    return sums


@jit
def maximize_gain(scores: FloatArray, informations: FloatArray) -> tuple[float, float]:
    """Return the best gain in log evidence over a grid of prior variances, and that one."""
    best_gain, best_variance = 0.0, 0.0
    if scores @ scores > informations.sum():
        for exponent in range(-7, 2):
            variance, gain = 3.0**exponent, 0.0
            for score, information in zip(scores, informations):  # noqa: B905
                ratio = variance * information
                gain += (variance * score**2 / (1 + ratio) - math.log1p(ratio)) / 2
            if gain > best_gain:
                best_gain, best_variance = gain, variance
    return best_gain, best_variance


@jit
def _maximize_gains(
    sums: FloatArray,
) -> tuple[tuple[float, float], tuple[float, float]]:
    """Return `maximize_gain` for the heads' own weights, and for shared ones."""
    scores, informations = sums[0], sums[1]
    own = maximize_gain(scores.ravel(), informations.ravel())
    return own, maximize_gain(scores.sum(axis=0), informations.sum(axis=0))


def _test_main_effects(data: Residuals) -> Iterator[Statistics]:
    (binning, linear, bins), weighted = data[:3], data[3:]
    sums = _sum_linear(linear, *weighted)
    zeros, one = np.zeros(len(linear), np.uint8), np.ones((1, 1))
    for j in np.flatnonzero(binning.ranks).tolist():
        yield (j, NONE, True), sums[:, :, j : j + 1].copy()
        basis = binning.bases[j, :, : binning.ranks[j]].copy()
        yield (
            (j, NONE, False),
            _project_histogram(bins[j], zeros, basis, one, *weighted),
        )


def _test_interactions(
    data: Residuals, variables: list[int], is_of_arm: np.ndarray
) -> Iterator[Statistics]:
    binning, linear, bins, bounds, gradients, precisions = data
    if is_of_arm.any():  # arms with features are too many to test each one's own pairs
        bounds = bounds[[0, -1]]
        contexts, arms = (np.flatnonzero(m).tolist() for m in (~is_of_arm, is_of_arm))
        left, right = linear[:, contexts], linear[:, arms]
        sums = (left.T * gradients) @ right, (left.T**2 * precisions) @ right**2
        products = np.stack(sums, axis=-1).reshape(-1, 2, 1, 1)
        keys = itertools.product(contexts, arms, [True])
        yield from zip(keys, products, strict=True)
    bases = {j: binning.bases[j, :, : binning.pair_ranks[j]].copy() for j in variables}
    weighted = bounds, gradients, precisions
    for j, k in itertools.combinations(variables, 2):
        pair = bins[j], bins[k], bases[j], bases[k]
        yield (j, k, False), _project_histogram(*pair, *weighted)


def screen_terms(
    data: Residuals,
    active: Container[Term],
    is_of_arm: np.ndarray,
    with_pairs: bool,
    config: Config,
) -> dict[Term, float]:
    """Return the best inactive terms whose score tests pass, with initial variances."""
    proposals, variable_gains = [], np.zeros(len(is_of_arm))

    def test_block(block: tuple[int, int, bool], sums: FloatArray) -> None:
        has_own = sums.shape[1] > 1 and not is_of_arm[block[0]]
        for is_shared, (gain, variance) in enumerate(_maximize_gains(sums)):
            if not (is_shared or has_own):
                continue
            term = Term(*block, bool(is_shared))
            if term.second == NONE:
                variable_gains[term.first] += np.inf if term in active else gain
            margin = gain - config.get_required_gain(term)
            if margin > 0 and term not in active:
                proposals.append((margin, term, variance, sums.shape[2]))

    for statistics in _test_main_effects(data):
        test_block(*statistics)
    if with_pairs:
        top_variables = np.argsort(-variable_gains, kind="stable")[
            : config.max_pair_variables
        ]
        variables = sorted(j for j in top_variables.tolist() if data.binning.ranks[j])
        for statistics in _test_interactions(data, variables, is_of_arm):
            test_block(*statistics)
    proposals.sort(reverse=True)
    variances = {term: variance for _, term, variance, _ in proposals}
    sizes = {term: size for _, term, _, size in proposals}
    terms = config.limit_terms(sizes, config.max_new_features, len(data.bounds) - 1)
    return {term: variances[term] for term in terms}
