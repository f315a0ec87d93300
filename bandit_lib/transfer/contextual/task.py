"""The tasks of `BayesTransfer` and `ThompsonTransfer`, which use a context if given one."""

import warnings
from collections.abc import Sized
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from bandit_lib.core.random_state import create_generator, draw_seed
from bandit_lib.core.types import Arm, Data, FloatArray, IntArray, Seed
from bandit_lib.features.arm_features import ArmFeatures
from bandit_lib.features.contexts import encode_batch, encode_round
from bandit_lib.features.table_encoder import TableEncoder
from bandit_lib.persistence.declaration import Sizes, serializable
from bandit_lib.policies.base import Policy
from bandit_lib.policies.sampling import get_selected_arms, sample_top_k_rows
from bandit_lib.policies.stepwise import StepwisePolicy
from bandit_lib.transfer.bayes.task import BayesState, BayesTask
from bandit_lib.tuning.replay_buffer import ReplayBuffer
lazy from bandit_lib.transfer.contextual.acquisition import (
    compute_indices,
    estimate_remaining_rounds,
)
lazy from bandit_lib.transfer.contextual.model import (
    MIN_ROWS,
    ObservationBatch,
    TaskModel,
)
lazy from bandit_lib.transfer.contextual.population import Population, check_buffer
lazy from bandit_lib.transfer.contextual.posterior import sample_mixture

MAX_TASK_ROWS = 8192
"""A task that has stored more rows keeps the latest half of that many."""
THOMPSON_DRAWS = 256
"""The number of posterior draws from which `decide` takes its probabilities."""
_EMPTY_ENCODER = TableEncoder()
_PACKAGE_DIRECTORY = str(Path(__file__).parents[2])


def _is_absent(data: Data) -> bool:
    """Return True for None, and for a row or a table that has no cells."""
    if type(data) is np.ndarray:
        return not data.size
    is_scalar = getattr(data, "ndim", 1) == 0
    is_empty = isinstance(data, Sized) and not is_scalar and not len(data)
    return bool(data is None or is_empty or 0 in getattr(data, "shape", ()))


def _check_task(task: ContextualTask, sizes: Sizes) -> None:
    if task._buffer is not None:
        check_buffer(task._buffer, task._encoder)


@serializable("task.bayes_contextual", outlier_count=">=0", check=_check_task)
class ContextualTask(BayesTask):
    """The policy that `BayesTransfer.new_task` returns.

    It has two models. The context-free one learns from every reward, and answers calls
    without a context. The contextual one answers calls with a context, once it exists:
    that takes five rewards with contexts, in this task or in those that the learner had.
    ``predict`` gives each arm's posterior mean and standard deviation.
    """

    _encoder: TableEncoder
    _arm_features: ArmFeatures
    # The learner shares this model until the first row is stored.
    _posterior: TaskModel | None
    _buffer: ReplayBuffer | None
    _stores_rows: bool  # False while only the context-free model is in use
    _outlier_count: int  # of rewards that the link of ``_posterior`` had to clip
    _always_stores_rows: ClassVar[bool] = False

    def __init__(
        self,
        arms: Any,
        task_id: str,
        state: BayesState,
        seed: Seed,
        population: Population | None,
        arm_features: ArmFeatures,
    ) -> None:
        super().__init__(arms, task_id, state, seed)
        self._encoder = population.encoder if population else _EMPTY_ENCODER
        self._posterior = population.prior if population else None
        self._arm_features, self._buffer, self._outlier_count = arm_features, None, 0
        self._stores_rows = self._always_stores_rows or arm_features.encoder is not None

    def can_simulate(self, has_contexts: bool) -> bool:
        """Return True if `simulate_rounds` plays as `select` and `update` would."""
        return not (has_contexts or self._stores_rows)

    def select(self, x: Data = None, *, allowed: Data = None) -> Arm:
        """Return the arm to play in the context ``x``, one of ``allowed`` if given."""
        if x is None and not self._stores_rows:
            return StepwisePolicy.select(self, None, allowed=allowed)
        return Policy.select(self, x, allowed=allowed)

    def update(self, arm: Arm, reward: float, x: Data = None) -> None:
        """Learn that ``arm`` paid ``reward`` in the context ``x`` of its selection.

        If the task has had contexts, a reward without one gives a warning, and counts as
        one whose columns are all missing.
        """
        if x is None and not self._stores_rows:
            StepwisePolicy.update(self, arm, reward)
        else:
            Policy.update(self, arm, reward, x)

    def _adopt_encoder(self, encoder: Any, X: FloatArray) -> FloatArray:
        self._encoder, self._stores_rows = encoder, True
        return X

    def _encode_context(self, x: Data) -> FloatArray:
        return np.empty(0) if _is_absent(x) else super()._encode_context(x)

    def _encode_round(self, x: Data) -> FloatArray:
        if _is_absent(x):
            return np.empty((1, 1, 0))
        return self._adopt_encoder(*encode_round(self._encoder, x, self._arms))

    def _encode_batch(self, X: Data, per_arm: bool = True) -> FloatArray:
        if isinstance(X, Integral) or _is_absent(X):
            return super()._encode_batch(X)
        arms = self._arms if per_arm else None
        return self._adopt_encoder(*encode_batch(self._encoder, X, arms))

    def _get_posterior(self, X: FloatArray) -> TaskModel | None:
        """Return the contextual model, or None if the context-free one answers for ``X``."""
        has_columns = X.shape[-1] == (self._encoder.feature_count or 0)
        return self._posterior if has_columns and self._stores_rows else None

    def _predict(self, X: FloatArray, arms: IntArray) -> tuple[FloatArray, FloatArray]:
        if not (model := self._get_posterior(X)):
            return super()._predict(X, arms)
        return model.link.compute_reward_moments(*model.predict_latent(X, arms))

    def _compute_scores(self, X: FloatArray, arms: IntArray) -> FloatArray:
        model, state = self._posterior, self.state
        assert model
        remaining = estimate_remaining_rounds(
            state.statistics[0], state.horizon, model.task_lengths
        )
        mean, variance = model.predict_latent(X, arms)
        return compute_indices(
            mean, variance, remaining, model.link.is_binary, model.link.offset
        )

    def _draw_scores(self, X: FloatArray, arms: IntArray, k: int) -> FloatArray:
        if not self._get_posterior(X):
            return super()._draw_scores(X, arms, k)
        return self._compute_scores(X, arms)[:, None]

    def _select_row(self, X: FloatArray, arms: IntArray) -> int:
        base = Policy if self._get_posterior(X) else StepwisePolicy
        return base._select_row(self, X, arms)

    def _select_rows(self, X: FloatArray, arms: IntArray, k: int) -> IntArray:
        if not self._get_posterior(X):
            return super()._select_rows(X, arms, k)
        scores = self._compute_scores(X, arms)
        return get_selected_arms(
            arms, sample_top_k_rows(scores, k, self._explore, self._random_state)
        )

    def _add_pseudo_observation(self, arm: int, x: FloatArray) -> None:
        if model := self._get_posterior(x):
            # self is a deep copy, so the write reaches no shared array.
            self._defer(model.prepare_pseudo_observation(arm, x))
        else:
            mean = self._compute_estimates()[0][[arm]]
            super()._update_many(np.array([arm]), mean, x[None], np.ones(1))

    def _update_many(
        self, arms: IntArray, rewards: FloatArray, X: FloatArray, weights: FloatArray
    ) -> None:
        super()._update_many(arms, rewards, X, weights)
        if not self._stores_rows:
            return
        if self._encoder.column_types is None:  # the rewards depend on the arm alone
            self._encoder = TableEncoder(())
        column_count = self._encoder.feature_count or 0
        if X.shape[1] < column_count:
            warnings.warn(
                f"a reward has no context, but this task's contexts have {column_count} "
                "columns; pass the x that was passed to select, to learn its effect",
                skip_file_prefixes=(_PACKAGE_DIRECTORY,),
            )
            if self._posterior is None:
                return
            X = np.full((len(X), column_count), np.nan)
        self._add_rows(
            ObservationBatch(arms, rewards, np.ascontiguousarray(X), weights)
        )

    def _add_rows(self, rows: ObservationBatch) -> None:
        model, is_shared = self._posterior, self._buffer is None
        buffer = (self._buffer or ReplayBuffer.create(rows.X.shape[1])).append(*rows)
        row_count = len(buffer.table)
        is_stale = row_count >= MIN_ROWS
        if model:
            self._outlier_count += int(model.link.find_outliers(rows.rewards).sum())
            # Beyond a few corrupt rewards, the task is on another scale than its prior.
            max_outliers = 0 if model.link.is_discrete else max(2, row_count // 5)
            is_stale = (
                self._outlier_count > max_outliers or row_count > 2 * model.row_count
            )
        if is_stale:
            stored = ObservationBatch(*buffer.get_arrays())
            types = self._encoder.column_types or ()
            prior = TaskModel.create_default(types, stored, self._arm_features)
            self._posterior, self._outlier_count = prior.with_rows(stored), 0
        elif model and (is_shared or len(rows.arms) > 1):
            self._posterior = model.with_rows(rows)
        elif model:
            self._defer(model.prepare_write(rows))
        if row_count > MAX_TASK_ROWS:
            buffer, self._outlier_count = buffer.take_latest(MAX_TASK_ROWS // 2), 0
        self._buffer = buffer

    def _add_arm(self, features: Data) -> None:
        super()._add_arm(features)
        self._arm_features = table = self._arm_features.with_arm(features)
        self._posterior = self._posterior and self._posterior.with_arm(table)

    def _check_arm_features(self, arm: int, features: Data) -> None:
        self._arm_features.check_unchanged(arm, features)


@serializable("task.thompson_transfer")
class ThompsonTask(ContextualTask):
    """The policy that `ThompsonTransfer.new_task` returns."""

    _always_stores_rows = True

    def _sample_scores(
        self, X: FloatArray, arms: IntArray, draw_count: int
    ) -> FloatArray:
        model, rng = self._posterior, create_generator(draw_seed(self._random_state))
        assert model
        return sample_mixture(model.groups, model.transform(X), arms, draw_count, rng)

    def _compute_scores(self, X: FloatArray, arms: IntArray) -> FloatArray:
        return self._sample_scores(X, arms, 1)[:, 0]

    def _select_rows(self, X: FloatArray, arms: IntArray, k: int) -> IntArray:
        select = super()._select_rows  # by row, so that batch boundaries change no draw
        return np.concatenate([select(x[None], arms, k) for x in X])

    def _draw_scores(self, X: FloatArray, arms: IntArray, k: int) -> FloatArray:
        if not self._get_posterior(X):
            return super()._draw_scores(X, arms, k)
        return self._sample_scores(X, arms, THOMPSON_DRAWS)
