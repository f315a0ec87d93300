"""AutoKMTL: KMTL-UCB that scales its inputs, tunes itself and keeps to a budget."""

import math
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from bandit_lib.core.limits import check_memory
from bandit_lib.core.random_state import draw_seed
from bandit_lib.core.transaction import transactional, transactional_query
from bandit_lib.core.types import ArmsLike, Data, FloatArray, IntArray, Seed
from bandit_lib.core.validation import check_half_life, check_integer
from bandit_lib.features.arm_features import ArmFeatures
from bandit_lib.features.columns import ColumnType
from bandit_lib.features.table_encoder import TableEncoder
from bandit_lib.features.variables import take_sample
from bandit_lib.models.tuned_model import TunedModel
from bandit_lib.persistence.declaration import Sizes, require, serializable
from bandit_lib.policies.base import Policy
from bandit_lib.policies.explanation import Explanation, explain_model
from bandit_lib.policies.randomized_bound import (
    DRAW_COUNT,
    RandomizedUpperBound,
    subtract_received,
)
from bandit_lib.tuning.alarms import CHECK_INTERVAL, check_alarms, plan_outlier_trials
from bandit_lib.tuning.config import Config, Exploration
from bandit_lib.tuning.model_selection import (
    create_initial_model,
    get_structure,
    select_model,
)
from bandit_lib.tuning.replay_buffer import FIRST_FEATURE, ReplayBuffer
from bandit_lib.tuning.snapshot import RefitOptions, Snapshot, TuningState

MAX_ARMS = 10_000
_ONE = np.ones(1)


def _check_buffer(policy: AutoKMTL, sizes: Sizes) -> None:
    is_table = isinstance(policy._arm_features.encoder, TableEncoder | None)
    require(is_table, "AutoKMTL's arm features need a table encoder")
    table, has_model = policy._buffer.table.array, policy._model is not None
    count = FIRST_FEATURE + (sizes["d"] + sizes["q"] if has_model else 0)
    require(table.shape[1] == count, f"the buffer's table must have {count} columns")
    require(has_model or not len(table), "a policy that has rewards needs a model")


@serializable(
    "policy.auto_kmtl",
    budget=">=2",
    half_life=">0",
    pending="arms",
    check=_check_buffer,
)
class AutoKMTL(Policy):
    """The contextual policy to try first: raw rows in, and nothing to set.

    It takes numbers, text, categories, dates and missing values. From the rewards it
    learns their type (clicks, conversions × amounts, or real values), which columns and
    pairs of columns matter, how the arms are related, and whether any of that drifts.
    ``.mean`` and ``.width``, a posterior standard deviation, are in the rewards' units.
    No regret bound covers it.

    It refits its model whenever the rewards have grown by 30% or more, and the
    `update` that does so can take seconds. Decisions do not wait for that.
    Its choices are random, and spread out while their rewards are pending.

    ``arms``, ``explore`` and ``seed`` are as for `Policy`.

    Parameters
    ----------
    arm_features
        A value or a raw row for each arm, if similar arms may pay alike. `add_arm` then
        needs them too.
    budget
        The most landmarks of the kernel models. A decision under one of those takes time
        in proportion to its square. By default it is between 160 and 300.
    half_life
        The number of rewards after which a reward counts half. By default the policy
        looks for abrupt and gradual change itself.

    Examples
    --------
    >>> policy = bl.AutoKMTL(["coat", "shirt"], seed=0)
    >>> for degrees in [-5, 30, 2, 24, 8, 27] * 10:
    ...     row = {"degrees": degrees, "town": "Leeds"}
    ...     arm = policy.select(row)
    ...     policy.update(arm, (arm == "coat") == (degrees < 15), row)
    >>> policy.select({"degrees": 0}), policy.select({"degrees": 25, "town": "York"})
    ('coat', 'shirt')
    """

    _encoder: TableEncoder
    _model: TunedModel
    _arm_features: ArmFeatures
    _budget: int | None
    _half_life: float | None
    _buffer: ReplayBuffer
    _tuning: TuningState
    _pending: FloatArray  # decisions that await rewards or, if negative, forced pulls
    _min_retained_arms = 100
    config: ClassVar[Config] = Config()

    def __init__(
        self,
        arms: ArmsLike,
        arm_features: Data = None,
        *,
        budget: int | None = None,
        half_life: float | None = None,
        explore: float = 0.0,
        seed: Seed = None,
    ) -> None:
        super().__init__(arms, seed, explore)
        self._budget = None if budget is None else check_integer(budget, "budget", 2)
        self._half_life = check_half_life(half_life)
        self._check_model_size()
        self._encoder = TableEncoder()
        self._arm_features = ArmFeatures.from_data(
            arm_features, self.arms, TableEncoder()
        )
        self._buffer, self._tuning = ReplayBuffer.create(0), TuningState()
        self._pending = np.zeros(self.n_slots)

    @property
    def structure(self) -> str:
        """The model in use, "additive", or a kernel's "separate", "shared" or "rivals"."""
        return (
            "additive" if self._model is None else get_structure(self._model.estimator)
        )

    @transactional_query
    def explain(self) -> Explanation:
        """Return which columns matter, and how each arm responds to them.

        It describes the model, averaged over the logged contexts. A column that the
        rewards have not yet shown to matter has no effect.
        """
        if not len(self._buffer.table):
            raise ValueError("explain needs at least one reward")
        types = self._get_column_types()
        X = take_sample(self._buffer.table.array)[:, FIRST_FEATURE:]
        names = self.features or range(len(self._encoder.column_types or ()))
        return explain_model(
            self._model, X.copy(), types, list(names), self._arms.active
        )

    @transactional
    def clear_pending(self) -> None:
        """Stop expecting the rewards of earlier decisions, such as ones never shown."""
        self._pending = np.minimum(self._pending, 0)

    def _create_model(self, feature_count: int) -> TunedModel:
        self._buffer = ReplayBuffer.create(len(types := self._get_column_types()))
        return create_initial_model(types, self._arm_features.table, self.config)

    def _get_column_types(self) -> tuple[ColumnType | None, ...]:
        encoders = self._encoder, self._arm_features.encoder
        return tuple(
            t for encoder in encoders for t in getattr(encoder, "column_types", ())
        )

    def _get_exploration(self) -> Exploration:
        config, estimator = self.config, self._model.estimator
        is_additive = get_structure(estimator) == "additive"
        return config.additive_exploration if is_additive else config.kernel_exploration

    def _get_acquisition(self) -> RandomizedUpperBound:
        return RandomizedUpperBound(
            self._get_exploration(), self._pending, self._random_state
        )

    def _get_explore(self) -> float:
        return max(
            self._explore,
            self._get_exploration().floor / math.sqrt(self._buffer.reward_count + 400),
        )

    def _draw_scores(self, X: FloatArray, arms: IntArray, k: int) -> FloatArray:
        return self._get_acquisition().draw_scores(self._model, X, arms, k, DRAW_COUNT)

    def _select_rows(self, X: FloatArray, arms: IntArray, k: int) -> IntArray:
        selected, self._pending = self._get_acquisition().select_slates(
            self._model, X, arms, k, self._get_explore()
        )
        return selected

    def _select_row(self, X: FloatArray, arms: IntArray) -> int:
        return (
            self._get_acquisition()
            .select_slates(self._model, X, arms, 1, self._get_explore())[0]
            .item()
        )

    def _record_decision(self, arm: int, X: FloatArray, arms: IntArray) -> None:
        self._pending = self._pending.copy()
        self._pending[arm] += 1

    def _merge_changes(self, before: dict[str, Any], changes: dict[str, Any]) -> None:
        if "_pending" in changes:
            decided = self._pending - before["_pending"]
            changes["_pending"] = changes["_pending"] + decided

    def _update(self, arm: int, reward: float, x: FloatArray) -> None:
        rows = self._join_arm_features(arms := np.array([arm]), x[None])
        if not self._refit_if_due(arms, np.array([reward]), rows, _ONE):
            super()._update(arm, reward, rows[0])

    def _update_many(
        self, arms: IntArray, rewards: FloatArray, X: FloatArray, weights: FloatArray
    ) -> None:
        rows = self._join_arm_features(arms, X)
        if not self._refit_if_due(arms, rewards, rows, weights):
            super()._update_many(arms, rewards, rows, weights)

    def _add_pseudo_observation(self, arm: int, x: FloatArray) -> None:
        model = self._model.allocate_heads(arms := np.array([arm]))
        V = model.variables.transform(self._join_arm_features(arms, x[None]))
        heads = model.heads[arms]
        reward = model.estimator.predict_rows(heads, V).item()
        estimator, writes = model.estimator.prepare_update(heads.item(), reward, V[0])
        self._model = replace(model, estimator=estimator)
        self._defer(*writes)

    def _join_arm_features(self, arms: IntArray, X: FloatArray) -> FloatArray:
        Z = self._arm_features.table
        return np.hstack([X, Z[arms]]) if Z.size else X

    def _refit_if_due(
        self, arms: IntArray, rewards: FloatArray, rows: FloatArray, weights: FloatArray
    ) -> bool:
        """Append rows to the buffer, and return True if the model was refitted to it."""
        self._buffer = buffer = self._buffer.append(arms, rewards, rows, weights)
        self._pending = subtract_received(self._pending, arms)
        if len(buffer.table) < self._tuning.min_row_count:
            return False
        now, is_alarm = buffer.reward_count, False
        if now < self._tuning.next_refit and self._model.support.contains(rewards):
            if now % CHECK_INTERVAL < len(arms):
                snapshot = Snapshot(buffer, self._model, self._tuning)
                self._tuning, is_alarm = check_alarms(snapshot, len(arms), self.config)
            if not is_alarm:
                return False
        types, active = self._get_column_types(), self._arms.active_indices
        options = RefitOptions(
            types, active, self._budget, self._half_life, self.config
        )
        snapshot = Snapshot(buffer, self._model, self._tuning)
        seed = draw_seed(self._random_state)
        self._buffer, self._model, self._tuning = select_model(
            snapshot, options, is_alarm, seed
        )
        forced_counts = plan_outlier_trials(self._buffer, self.n_slots)
        # Halving decays the counts of decisions that never get a reward.
        self._pending = np.where(
            forced_counts > 0, -forced_counts, np.maximum(self._pending, 0) / 2
        )
        return True

    def _take_arms(self, indices: IntArray) -> None:
        self._arm_features = replace(
            self._arm_features, table=self._arm_features.table[indices]
        )
        self._buffer, self._pending = (
            self._buffer.take_arms(indices),
            self._pending[indices],
        )
        if self._model is not None:
            self._model = self._model.take_arms(indices)

    def _add_arm(self, features: Data) -> None:
        self._check_model_size()
        self._arm_features = self._arm_features.with_arm(features)
        self._pending = np.append(self._pending, 0)
        if self._model is not None:
            self._model = self._model.with_arm(self._arm_features.table)

    def _check_arm_features(self, arm: int, features: Data) -> None:
        self._arm_features.check_unchanged(arm, features)

    def _check_model_size(self) -> None:
        if len(self._arms.active_indices) > MAX_ARMS:
            raise ValueError(
                f"AutoKMTL takes at most {MAX_ARMS:,} arms at a time; "
                "shortlist the candidates first, or group them into fewer arms"
            )
        value_count = 3 * (self.n_slots + 8) * (self._budget or 0) ** 2
        check_memory(value_count, "AutoKMTL's models", "Use a smaller budget.")
