"""The acquisition rule of `AutoKMTL`: an upper confidence bound with a random bonus."""

from typing import Any, NamedTuple

import numpy as np

from bandit_lib.core.compilation import jit
from bandit_lib.core.random_state import draw_normal
from bandit_lib.core.types import FloatArray, IntArray, RandomState
from bandit_lib.linalg.cholesky import substitute_backward
from bandit_lib.linalg.quadratic_forms import (
    compute_pair_variances,
    compute_products,
    compute_variances,
)
from bandit_lib.models.likelihoods import Moments, concatenate_moments
from bandit_lib.models.pruning import find_contenders
from bandit_lib.models.sparse_gp import SparseGaussianProcess
from bandit_lib.models.tuned_model import TunedModel
from bandit_lib.policies.sampling import get_selected_arms, sample_top_k
from bandit_lib.tuning.config import Exploration

DRAW_COUNT = 256
"""The number of draws from which `decide` takes its probabilities."""

type Rule = tuple[float, float, float, float, float]
"""The bonus, jitter and growth of `Exploration`, the typical variance, the information."""


@jit
def compute_bonus(variance: Any, rule: Rule) -> Any:
    """Return β × width. β grows without bound as a width exceeds the typical one."""
    return np.sqrt(
        variance * (rule[0] ** 2 + rule[2] * np.log(np.maximum(variance / rule[3], 1)))
    )


@jit
def _draw_row(
    mean: FloatArray,
    variance: FloatArray,
    pending: FloatArray,
    rule: Rule,
    rng: RandomState,
    out: FloatArray,
) -> None:
    for arm in range(len(mean)):
        # This is the variance that is expected once the pending rewards have arrived.
        remaining = variance[arm] / (1 + max(pending[arm], 0) * rule[4] * variance[arm])
        center = mean[arm] + compute_bonus(remaining, rule)
        std = rule[1] * np.sqrt(remaining)
        center = np.inf if pending[arm] < 0 else center
        for draw in range(len(out)):
            out[draw, arm] = center + std * draw_normal(rng)


@jit
def _select_slates(
    mean: FloatArray,
    variance: FloatArray,
    arms: IntArray,
    pending: FloatArray,
    rule: Rule,
    explore: float,
    rng: RandomState,
    out: IntArray,
) -> None:
    """Write columns to ``out`` as `sample_top_k` does, and count them in ``pending``."""
    scores, columns = np.empty((1, len(arms))), np.arange(len(arms))
    for row in range(len(mean)):
        _draw_row(mean[row], variance[row], pending[arms], rule, rng, scores)
        sample_top_k(scores[0], explore, rng, columns, out[row])
        for column in out[row]:
            pending[arms[column]] += 1


@jit
def subtract_received(pending: FloatArray, arms: IntArray) -> FloatArray:
    """Return the pending counts once these arms' rewards have arrived."""
    pending = pending.copy()
    for arm in arms:
        if pending[arm] > 0:
            pending[arm] = max(pending[arm] - 1, 0)
    return pending


@jit
def _list_contenders(
    mean: FloatArray, max_variance: FloatArray, rule: Rule, k: int
) -> tuple[IntArray, IntArray]:
    """Return the rounds and the columns that `find_contenders` flags, sorted by column."""
    is_contender, upper = np.empty(mean.shape, np.bool_), np.empty(mean.shape[1])
    for row in range(len(mean)):
        bonus = 0.0
        for column in range(len(upper)):
            if column < max_variance.shape[1]:  # one bound may serve all columns
                variance = max_variance[row, column]
                bonus = compute_bonus(variance, rule) + 3 * rule[1] * np.sqrt(variance)
            upper[column] = mean[row, column] + bonus
        find_contenders(mean[row], upper, k, is_contender[row])
    columns, rounds = is_contender.T.nonzero()
    return rounds.copy(), columns.copy()


def _predict_contenders(
    model: SparseGaussianProcess, V: FloatArray, arms: IntArray, rule: Rule, k: int
) -> Moments:
    """Return the means, and the variances of those arms whose bonus could win."""
    nystrom, factors, (n, c, d) = model.feature_map, model.covariance_factors, V.shape
    if nystrom.is_shared:
        c, V = len(arms), np.broadcast_to(V, (n, len(arms), d))
        K, max_variance = nystrom.compute_kernel(V.reshape(n * c, d), np.tile(arms, n))
        weights = model.weights[0, : K.shape[1]]
        mean = K @ substitute_backward(nystrom.factor.packed.array, weights)
        mean = mean.reshape(n, c)
    else:
        Phi, residual = nystrom.transform(V.reshape(n * c, d), arms)
        mean = compute_products(Phi, model.weights.take(arms, axis=0), c > 1)
        if model.likelihood.outcomes:  # every head includes the prior head's rows
            max_variance = residual + compute_variances(factors[-1], Phi)
        else:
            max_variance = residual + np.vecdot(Phi, Phi)
    rounds, columns = _list_contenders(mean, max_variance.reshape(n, c), rule, k)
    variance = np.zeros(mean.shape)
    if len(rounds):
        rows, contenders = rounds * c + columns if c > 1 else rounds, arms[columns]
        if nystrom.is_shared:
            Phi, residual = nystrom.whiten(K[rows], max_variance[rows])
            rows = np.arange(len(rows))
        residual = residual[rows]
        if len(nystrom.arms) == nystrom.capacity:  # no pull can reduce the residual now
            residual /= 1 + model.pull_counts[contenders]
        variance[rounds, columns] = residual + compute_pair_variances(
            factors, model.get_heads(contenders), Phi, rows
        )
    return mean, variance


class RandomizedUpperBound(NamedTuple):
    """Scores an arm by its latent mean plus (β + Gaussian noise) × its own width."""

    exploration: Exploration
    pending: FloatArray  # decisions that await rewards; an arm below 0 goes first
    rng: RandomState

    def compute_scores(
        self, model: TunedModel, X: FloatArray, arms: IntArray
    ) -> FloatArray:
        return self.draw_scores(model, X, arms, 1, 1)[:, 0]

    def draw_scores(
        self, model: TunedModel, X: FloatArray, arms: IntArray, k: int, draw_count: int
    ) -> FloatArray:
        """Return rows × draws × arms of independent scores."""
        (mean, variance), rule = self._predict(model, X, arms, k), self._get_rule(model)
        out, pending = np.empty((len(X), draw_count, len(arms))), self.pending[arms]
        for row in range(len(X)):
            _draw_row(mean[row], variance[row], pending, rule, self.rng, out[row])
        return out

    def select_slates(
        self, model: TunedModel, X: FloatArray, arms: IntArray, k: int, explore: float
    ) -> tuple[IntArray, FloatArray]:
        """Return rows × k arms and the new pending counts, which grow after each row."""
        selected, pending = np.empty((len(X), k), np.int64), self.pending.copy()
        (mean, variance), rule = self._predict(model, X, arms, k), self._get_rule(model)
        _select_slates(mean, variance, arms, pending, rule, explore, self.rng, selected)
        return get_selected_arms(arms, selected), pending

    def _get_rule(self, model: TunedModel) -> Rule:
        return *self.exploration[:3], model.typical_variance, model.information

    def _predict(
        self, model: TunedModel, X: FloatArray, arms: IntArray, k: int
    ) -> Moments:
        estimator = model.estimator
        if not isinstance(estimator, SparseGaussianProcess):
            return model.predict_additive(X, arms)
        heads, rule = model.heads[arms], self._get_rule(model)
        parts = [
            _predict_contenders(estimator, block, heads, rule, k)
            for V in model.iterate_variables(X, arms)
            for block in estimator.split_batch(V, heads)
        ]
        return concatenate_moments(parts)
