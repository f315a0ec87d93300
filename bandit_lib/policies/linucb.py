"""LinUCB: a ridge regression for each arm, and optimism."""

import math
import operator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bandit_lib.core.compilation import bind_compiled
from bandit_lib.core.transaction import transactional
from bandit_lib.core.types import Arm, ArmsLike, Data, FloatArray, IntArray, Seed
from bandit_lib.core.validation import check_half_life, check_positive, check_scalar
from bandit_lib.features.columns import NumericColumn
from bandit_lib.features.contexts import encode_round
from bandit_lib.features.table_encoder import TableEncoder
from bandit_lib.models.bayesian_linear import BayesianLinearModel
from bandit_lib.models.column_features import (
    ColumnFeatureMap,
    widen_constant_outputs,
)
from bandit_lib.models.likelihoods import GaussianLikelihood
from bandit_lib.persistence.declaration import (
    Sizes,
    require,
    require_indices,
    serializable,
)
from bandit_lib.policies.base import Policy
from bandit_lib.policies.linucb_steps import (
    compute_estimates,
    compute_upper_bounds,
    update_arm,
)
from bandit_lib.tuning.linear_history import (
    ARM,
    CONTEXT,
    MIN_BLOCK_ROWS,
    TIME,
    LinearHistory,
    check_model_size,
    get_next_refit,
    get_refit_interval,
)
from bandit_lib.tuning.linear_statistics import compute_totals
from bandit_lib.tuning.reward_bounds import clip_rewards

_UNBOUNDED = -math.inf, math.inf


def _check_model(policy: LinUCB, sizes: Sizes) -> None:
    is_raw = isinstance(policy._encoder, TableEncoder)
    require(is_raw == (policy._ridge is None), "the encoder does not match ridge")
    if policy._model is not None:
        is_columns = isinstance(policy._model.feature_map, ColumnFeatureMap)
        require(is_columns, "LinUCB needs a column feature map")
        is_refitted = is_raw or policy._half_life is not None
        require(
            is_refitted == (policy._history is not None),
            "history does not match ridge and half_life",
        )
        rows, size = policy._rows, CONTEXT + sizes["d"]
        require(rows.shape[1] == size, f"rows must have {size} columns")
        count, interval = policy._reward_count, get_refit_interval(policy._half_life)
        capacity = policy._row_count + get_next_refit(count, interval) - count
        is_unused = len(rows) == policy._row_count == 0
        require(
            is_unused or (is_refitted and len(rows) == capacity),
            "the length of rows does not match row_count",
        )
        require_indices(rows[:, ARM], 0, sizes["arms"], "the arms of rows")


@serializable(
    "policy.linucb",
    ridge=">0",
    half_life=">0",
    degrees_of_freedom=">0",
    reward_bounds="arms 2",
    reward_count=">=0",
    totals="3",
    history="p=*",
    rows="* *",
    row_count=">=0",
    check=_check_model,
)
class LinUCB(Policy):
    """One linear model an arm, with an intercept. It plays mean + ``bonus`` × width.

    With no ``ridge`` it takes raw rows, with text, dates and missing values, in any units.
    It clips outliers in features and rewards, and extrapolates no feature far past the values
    seen. It refits its levels, bounds and penalty after 1, 4, 16, … rewards and then every
    4,096, so a new level takes effect at the next refit.

    ``arms``, ``explore`` and ``seed`` are as for `Policy`.

    Parameters
    ----------
    bonus
        By default σ √(2 ln(t + 1) / p), for t rewards with the standard deviation σ. Here
        p is an arm's effective degrees of freedom or, with a ``ridge``, d + 1.
    ridge
        Gives the textbook regression on (1, x), for finite numbers and with no clipping.
    half_life
        The number of later rewards after which a reward counts half. The discount is
        applied by a refit at least 8 times a half-life, so a short one is slow.

    Examples
    --------
    >>> policy = bl.LinUCB(["small", "large"], seed=0)
    >>> policy.update_many(["small", "large"] * 2, [1, 0, 0, 1], [[1], [1], [9], [9]])
    >>> policy.select([8])
    'large'
    """

    _bonus: float | None
    _ridge: float | None
    _half_life: float | None
    _model: BayesianLinearModel
    _degrees_of_freedom: float
    _reward_bounds: FloatArray
    _reward_count: int
    _totals: FloatArray  # Σ1, Σr and Σr² of the rewards, less the prior mean
    _is_binary: bool
    _history: LinearHistory | None  # None if the model is never refitted
    _rows: FloatArray  # those not in the history, then capacity up to the next refit
    _row_count: int

    def __init__(
        self,
        arms: ArmsLike,
        *,
        bonus: float | None = None,
        ridge: float | None = None,
        half_life: float | None = None,
        explore: float = 0.0,
        seed: Seed = None,
    ) -> None:
        super().__init__(arms, seed, explore)
        self.bonus = bonus
        self._ridge = None if ridge is None else check_positive(ridge, "ridge")
        self._half_life = check_half_life(half_life)
        if ridge is None:
            self._encoder = TableEncoder()
        self._reward_bounds = np.tile(_UNBOUNDED, (self.n_slots, 1))
        self._degrees_of_freedom, self._totals = 1.0, np.zeros(3)
        self._reward_count, self._is_binary = 0, ridge is None
        self._history, self._rows, self._row_count = None, np.zeros((0, 0)), 0

    @property
    def bonus(self) -> float | None:
        """The multiplier of the width, or None for the default. It may be assigned."""
        return self._bonus

    @bonus.setter
    @transactional
    def bonus(self, bonus: float | None) -> None:
        self._bonus = None if bonus is None else check_scalar(bonus, "bonus", low=0)

    def select(self, x: Data = None, *, allowed: Data = None) -> Arm:
        # A subclass may have hooks that assign attributes, and so needs a transaction.
        if allowed is None and self._model is not None and type(self) is LinUCB:
            with self._lock:
                encoder, X = encode_round(self._encoder, x, arms := self._arms)
                if encoder is self._encoder:
                    # Nothing is assigned, so the compiled call that draws is the commit.
                    return arms.names[self._select_row(X, arms.active_indices)]
        return super().select(x, allowed=allowed)

    def _create_model(self, feature_count: int) -> BayesianLinearModel:
        check_model_size(self.n_slots, feature_count + 1)
        outputs = ColumnFeatureMap.create_identity(feature_count).outputs
        if isinstance(self._encoder, TableEncoder):
            # The first reward triggers a refit, which chooses the features.
            self._history = LinearHistory.create(self.n_slots, outputs[:0])
            types = self._encoder.column_types or ()
            outputs = outputs[np.array([type(t) is NumericColumn for t in types], bool)]
        elif self._half_life:
            self._history = LinearHistory.create(self.n_slots, outputs)
        p, head_count = len(outputs) + 1, self.n_slots + 1
        self._rows = np.zeros((0, CONTEXT + feature_count))
        self._degrees_of_freedom = float(p)
        prior = np.eye(p) / math.sqrt(self._ridge or 1)
        return BayesianLinearModel(
            ColumnFeatureMap(outputs),
            GaussianLikelihood(),
            prior_mean=0.0,
            covariance_factors=np.tile(prior, (head_count, 1, 1)),
            weights=np.zeros((head_count, p)),
        )

    def _predict(self, X: FloatArray, arms: IntArray) -> tuple[FloatArray, FloatArray]:
        model: Any = self._model
        posterior = model.covariance_factors, model.weights, model.feature_map.outputs
        scores = compute_estimates(
            *posterior, model.prior_mean, X, arms, self._is_binary
        )
        return scores[0], scores[1]

    def _compute_scores(self, X: FloatArray, arms: IntArray) -> FloatArray:
        model: Any = self._model
        out = np.empty((len(X), len(arms)))
        compute_upper_bounds(
            model.covariance_factors,
            model.weights,
            model.feature_map.outputs,
            model.prior_mean,
            math.nan if (bonus := self.bonus) is None else float(bonus),
            self._totals,
            self._degrees_of_freedom,
            self._ridge is None,
            X,
            arms,
            out,
        )
        return out

    def _update(self, arm: int, reward: float, x: FloatArray) -> None:
        row = self._row_count
        if self._history is not None:
            if row + 1 >= len(self._rows):
                self._update_many(
                    np.array([arm]), np.array([reward]), x[None], np.ones(1)
                )
                return
            self._row_count = row + 1
        self._reward_count += 1
        self._is_binary = self._is_binary and reward in (0.0, 1.0)
        model: Any = self._model
        self._defer(
            bind_compiled(
                update_arm,
                model.covariance_factors,
                model.weights,
                model.feature_map.outputs,
                model.prior_mean,
                self._reward_bounds,
                self._totals,
                self._rows,
                row,
                self._reward_count,
                arm,
                reward,
                x,
            )
        )

    def _update_many(
        self, arms: IntArray, rewards: FloatArray, X: FloatArray, weights: FloatArray
    ) -> None:
        self._is_binary = self._is_binary and bool(
            np.all((rewards == 0) | (rewards == 1))
        )
        if self._history is not None:
            times = self._reward_count + 1 + np.arange(len(arms))
            start = self._add_rows(np.column_stack([arms, rewards, weights, times, X]))
            arms, rewards = arms[start:], rewards[start:]
            X, weights = X[start:], weights[start:]
        self._reward_count += len(arms)
        if len(arms):
            model: Any = self._model
            outputs = model.feature_map.outputs.copy()
            widen_constant_outputs(outputs, X)
            rewards = clip_rewards(self._reward_bounds, arms, rewards)
            self._model = replace(self._model, feature_map=ColumnFeatureMap(outputs))
            self._totals = self._totals + compute_totals(
                rewards - self._model.prior_mean, weights
            )
            super()._update_many(arms, rewards, X, weights)

    def _add_rows(self, rows: FloatArray) -> int:
        """Store ``rows``, run the refits that are due, and return how many rows those took."""
        interval, start = get_refit_interval(self._half_life), 0
        block_size = interval if self._ridge else max(interval, MIN_BLOCK_ROWS)
        first, last = self._reward_count, self._reward_count + len(rows)
        pending, due = self._rows[: self._row_count], get_next_refit(first, interval)
        while due <= last:
            time, due = due, get_next_refit(due, interval)
            # A refit has no lasting effect, unless it folds a block or is the last one.
            if time % block_size == 0 or due > last:
                pending = np.concatenate([pending, rows[start : time - first]])
                pending = self._refit_model(pending, time % block_size == 0, due > last)
                start, self._reward_count = time - first, time
        capacity = len(pending) + due - self._reward_count
        if start or len(self._rows) != capacity:
            self._rows = np.zeros((capacity, rows.shape[1]))
            self._rows[: len(pending)] = pending
        self._row_count = len(pending) + len(rows) - start
        self._defer(
            partial(
                operator.setitem,
                self._rows,
                slice(len(pending), self._row_count),
                rows[start:],
            )
        )
        return start

    def _refit_model(
        self, rows: FloatArray, should_fold: bool, should_solve: bool
    ) -> FloatArray:
        """Fold ``rows``, replace the model or both, and return the rows still unfolded."""
        history, time, half_life = self._history, int(rows[-1, TIME]), self._half_life
        assert history is not None
        if isinstance(self._encoder, TableEncoder):
            history, self._reward_bounds = history.fit_clipping(
                rows, self._encoder.column_types or ()
            )
        if should_fold:
            history, rows = history.fold_rows(
                rows, self._reward_bounds, self._ridge, half_life
            )
            self._history = history
        if should_solve:
            history = history.with_rows(rows, self._reward_bounds, time, half_life)
            self._model, self._degrees_of_freedom = history.fit_model(self._ridge)
            self._totals = history.statistics.totals
        return rows

    def _add_arm(self, features: Data) -> None:
        self._reward_bounds = np.vstack([self._reward_bounds, _UNBOUNDED])
        if self._model is not None:
            check_model_size(self.n_slots, self._model.weights.shape[1])
            self._model = self._model.with_arm()
            self._history = self._history and self._history.with_arm()
