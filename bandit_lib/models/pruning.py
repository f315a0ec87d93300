"""Branch and bound: the largest upper confidence bound, without computing the others."""

import math
from collections.abc import Iterator
from typing import TypeGuard

import numpy as np

from bandit_lib.core.compilation import jit, jit_inline
from bandit_lib.core.types import BoolArray, FloatArray, IntArray
from bandit_lib.linalg.cholesky import Cholesky
from bandit_lib.models.iterative_ridge import IterativeKernelRidge
from bandit_lib.models.kernel_ridge import ARM_ZERO, KernelRidge, Regression
from bandit_lib.models.prediction_bounds import PredictionBounds, iterate_factor_bounds

MIN_BLOCK_ARMS = 100
"""The arm count from which deduplication and `BlockBounds` save time."""


@jit
def find_contenders(
    lower: FloatArray, upper: FloatArray, k: int, out: BoolArray
) -> int:
    """Flag in ``out`` the inexact scores that could be among the top ``k``.

    Return the one with the highest upper bound, or -1 if ``lower`` already ranks the top.
    """
    threshold, count, best_arm = _find_kth_largest(lower, k), 0, -1
    for arm in range(len(out)):
        count += upper[arm] >= threshold
    for arm in range(len(out)):
        out[arm] = count > 1 and upper[arm] >= threshold and upper[arm] > lower[arm]
        if out[arm] and (best_arm < 0 or upper[arm] > upper[best_arm]):
            best_arm = arm
    return best_arm


@jit_inline
def _find_kth_largest(values: FloatArray, k: int) -> float:
    """Return the ``k``-th largest distinct value, or -inf if there are fewer."""
    limit = np.inf
    for _ in range(k):
        best = -np.inf
        for value in values:
            if best < value < limit:
                best = value
        limit = best
    return limit


def run_branch_and_bound(bounds: IteratedBounds | BlockBounds) -> FloatArray:
    """Tighten ``bounds`` until the lower ones have the scores' argmax, and return those."""
    lower, upper = bounds.lower, bounds.upper
    is_contender = np.empty(len(lower), bool)
    while (best_arm := find_contenders(lower, upper, 1, is_contender)) >= 0:
        bounds.tighten_bounds(best_arm, is_contender)
    return lower


class IteratedBounds:
    """Bounds on mean + ``bonus``·√variance, from an iterator for each arm."""

    def __init__(
        self, iterators: list[Iterator[PredictionBounds]], bonus: float
    ) -> None:
        self._iterators, self._bonus = iterators, bonus
        self.lower, self.upper = np.empty(len(iterators)), np.empty(len(iterators))
        for arm in range(len(iterators)):
            self.tighten_bounds(arm)

    def tighten_bounds(
        self, best_arm: int, is_contender: BoolArray | None = None
    ) -> None:
        """Advance the iterator of ``best_arm``."""
        mean, error, min_variance, max_variance = next(self._iterators[best_arm])
        self.lower[best_arm] = mean - error + self._bonus * math.sqrt(min_variance)
        self.upper[best_arm] = mean + error + self._bonus * math.sqrt(max_variance)


class BlockBounds:
    """The same bounds for the rows of ``k``, from one forward substitution for them all."""

    def __init__(
        self, factor: Cholesky, k: FloatArray, prior: FloatArray, bonus: float
    ) -> None:
        self._factor, self._bonus, self._step = factor, bonus, 0
        self._mean, self._variance = np.vecdot(k, factor.solution), prior.copy()
        self._arms, self._V = np.arange(len(k)), k  # of the last block
        self.lower, self.upper = self._mean.copy(), self._mean + bonus * np.sqrt(prior)

    def tighten_bounds(self, best_arm: int, is_contender: BoolArray) -> None:
        """Alternately solve for ``best_arm``, and substitute t/4 rows for all contenders."""
        (quarter, is_block), t = divmod(self._step, 2), self._V.shape[1]
        start, stop = quarter * t // 4, (quarter + 1) * t // 4 if is_block else t
        rows = is_contender[self._arms] if is_block else self._arms == best_arm
        arms, V = self._arms[rows], self._V[rows]
        self._factor.substitute(V, start, stop)
        self._variance[arms] -= np.vecdot(V[:, start:stop], V[:, start:stop])
        width = np.sqrt(np.maximum(self._variance[arms], 0))
        self.upper[arms] = self._mean[arms] + self._bonus * width
        if stop == t:
            self.lower[arms] = self.upper[arms]
        if is_block:
            self._arms, self._V = arms, V
        self._step += 1


def find_unique_rows(k: FloatArray, prior: FloatArray) -> tuple[IntArray, IntArray]:
    """Return indices and their inverse, like `np.unique`; rare duplicates may remain."""
    hashes = np.vecdot(k, np.cos(np.arange(k.shape[1]))) + prior
    _, first, group = np.unique(hashes, return_index=True, return_inverse=True)
    source = first[group]
    rows = np.flatnonzero(source != np.arange(len(k)))
    differs = (k[rows] != k[source[rows]]).any(axis=1)
    collisions = rows[differs | (prior[rows] != prior[source[rows]])]
    source[collisions] = collisions
    return np.unique(source, return_inverse=True)


def _is_stale(model: KernelRidge) -> TypeGuard[IterativeKernelRidge]:
    return isinstance(model, IterativeKernelRidge) and model.is_stale


def create_bound_iterators(
    model: KernelRidge, k: FloatArray, prior: FloatArray
) -> list[Iterator[PredictionBounds]]:
    """Return an iterator for each row of ``k``, whose last bounds are exact."""
    points = zip(k, prior.tolist(), strict=True)
    if _is_stale(model):
        return [model.iterate_bounds(*point) for point in points]
    return [iterate_factor_bounds(model.factor, *point) for point in points]


def _prune_round(
    model: Regression, X: FloatArray, arms: IntArray, bonus: float
) -> FloatArray:
    if not isinstance(model, KernelRidge):
        iterators = []
        for column, arm in enumerate(arms.tolist()):
            arm_model, x = model.get_arm_model(arm), X[:, column % X.shape[1], None]
            (k,), (prior,) = arm_model.compute_covariances(x, ARM_ZERO)
            iterators += create_bound_iterators(arm_model, k, prior)
        return run_branch_and_bound(IteratedBounds(iterators, bonus))
    (k,), (prior,) = model.compute_covariances(X, arms)
    inverse: IntArray | slice = slice(None)
    if len(k) >= MIN_BLOCK_ARMS:
        rows, inverse = find_unique_rows(k, prior)
        k, prior = (k[rows], prior[rows]) if len(rows) < len(k) else (k, prior)
    if len(k) >= MIN_BLOCK_ARMS and not _is_stale(model):
        return run_branch_and_bound(BlockBounds(model.factor, k, prior, bonus))[inverse]
    iterators = create_bound_iterators(model, k, prior)
    return run_branch_and_bound(IteratedBounds(iterators, bonus))[inverse]


def compute_pruned_scores(
    model: Regression, X: FloatArray, arms: IntArray, bonus: float
) -> FloatArray:
    """Return scores with the same argmax in each row as mean + bonus·√variance."""
    is_small = len(model) <= 100 if isinstance(model, KernelRidge) else len(X) > 8
    if is_small:
        mean, variance = model.predict(X, arms)
        return mean + bonus * np.sqrt(variance)
    return np.array([_prune_round(model, x[None], arms, bonus) for x in X])
