"""What a learner keeps of its contextual tasks: their rows, and the prior fitted to them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bandit_lib.core.append_only import AppendOnlyArray
from bandit_lib.core.types import FloatArray, IntArray
from bandit_lib.features.arm_features import ArmFeatures
from bandit_lib.features.columns import CategoricalColumn, ColumnType, NumericColumn
from bandit_lib.features.table_encoder import TableEncoder
from bandit_lib.features.tables import match_columns
from bandit_lib.features.variables import take_sample
from bandit_lib.persistence.declaration import Sizes, require, serializable
from bandit_lib.transfer.contextual.model import MIN_ROWS, ObservationBatch, TaskModel
from bandit_lib.transfer.contextual.posterior import predict_mixture
from bandit_lib.transfer.contextual.refit import create_parameters, refit_prior
from bandit_lib.transfer.contextual.variational import Parameters
from bandit_lib.tuning.replay_buffer import MAX_CELLS, MAX_ROWS, ReplayBuffer

REFIT_FRACTION = 0.1
"""A refit is due when the pending tasks reach this fraction of the stored ones."""
NOVELTY_WEIGHT = 5.0
"""The additional pending tasks that one in the fallback component counts for."""
FALLBACK_RATE = 0.1
"""The step size of the moving average that gives the fallback its prior probability."""


def align_columns(
    encoder: TableEncoder, other: TableEncoder, X: FloatArray
) -> tuple[TableEncoder, FloatArray]:
    """Return ``encoder`` with the types that ``other`` found, and its ``X`` reordered."""
    if encoder.column_types is None:
        return other, X
    types, count = other.column_types or (), len(encoder.column_types)
    order = match_columns(
        other.names, len(types), encoder.names, count, "the task's context", True
    )
    if order is not None:  # the index -1 takes a column of missing values
        types = tuple((*types, None)[index] for index in order)
        X = np.column_stack([X, np.full(len(X), np.nan)]).take(order, axis=1)
    columns = zip(
        encoder.names or range(count), encoder.column_types, types, strict=True
    )
    return replace(encoder, column_types=tuple(_merge_types(*c) for c in columns)), X


def _merge_types(
    name: object, old: ColumnType | None, new: ColumnType | None
) -> ColumnType | None:
    if old is None or new is None or type(old) is type(new):
        return old or new
    if {type(old), type(new)} == {NumericColumn, CategoricalColumn}:
        # Category codes are stored as numbers.
        return old if isinstance(old, CategoricalColumn) else new
    raise ValueError(
        f"column {name!r} of the task's context is a {type(new).__name__}, but in earlier "
        f"tasks it was a {type(old).__name__}"
    )


def check_buffer(buffer: ReplayBuffer, encoder: TableEncoder) -> None:
    """Raise ValueError unless a loaded ``buffer`` has known arms and the encoder's columns."""
    arms, _, X, _ = buffer.get_arrays()
    require(X.shape[1] == encoder.feature_count, "buffer does not match encoder")
    require((arms >= 0).all(), "the buffer's arms must be >= 0")


def _check_population(population: Population, sizes: Sizes) -> None:
    check_buffer(population.buffer, population.encoder)
    row_count = len(population.buffer.table)
    is_complete = population.row_counts.sum() == row_count
    require(is_complete, "row_counts does not match buffer")
    has_both = (population.prior is None) == (population.parameters is None)
    require(has_both, "prior and parameters must both be present or both be None")
    if population.prior and population.parameters:
        count = len(population.prior.basis.variables.columns)
        is_valid = (population.parameters.curve_variables < count).all()
        require(is_valid, f"curve_variables must be < {count}")


@serializable(
    "contextual.population",
    task_ids="stored_tasks",
    row_counts="stored_tasks >0",
    pending_count=">=0",
    fallback_probability=">0 <1",
    check=_check_population,
)
@dataclass(frozen=True, eq=False)
class Population:
    """An immutable store of tasks, oldest first. A refit drops those beyond its limits."""

    encoder: TableEncoder
    buffer: ReplayBuffer
    task_ids: list[str]  # "" for the superseded rows of a task that was learned again
    row_counts: IntArray
    pending_count: float = 0.0
    fallback_probability: float = 0.5
    prior: TaskModel | None = None
    parameters: Parameters | None = None

    @classmethod
    def create(cls, encoder: TableEncoder) -> Self:
        """Return a store with no tasks and the columns of ``encoder``."""
        buffer = ReplayBuffer.create(encoder.feature_count or 0)
        return cls(encoder, buffer, [], np.empty(0, np.int64))

    @property
    def task_count(self) -> int:
        """The number of distinct stored tasks."""
        return len(self.task_ids) - self.task_ids.count("")

    @property
    def is_refit_due(self) -> bool:
        """Whether enough tasks, or novel enough ones, have arrived since the last refit."""
        is_due = self.pending_count >= REFIT_FRACTION * self.task_count
        return is_due and len(self.buffer.table) >= MIN_ROWS

    def with_task(
        self,
        task_id: str,
        encoder: TableEncoder,
        rows: ObservationBatch,
        posterior: TaskModel | None,
    ) -> Self:
        """Return the store in which ``rows`` are all the rows of this task."""
        encoder, X = align_columns(self.encoder, encoder, rows.X)
        pending = self.pending_count + 1
        probability = self.fallback_probability
        prior = self.prior
        is_new = task_id not in self.task_ids
        if prior and posterior and len(posterior.task_lengths) and is_new:
            novelty = posterior.compute_fallback_probability()
            pending += NOVELTY_WEIGHT * novelty
            probability += FALLBACK_RATE * (novelty - probability)
            probability = min(max(probability, 0.5 / (self.task_count + 2)), 0.9)
            prior = prior.with_fallback_probability(probability)
        link = prior.link if prior else None
        if link and link.is_discrete and link.find_outliers(rows.rewards).any():
            pending += self.task_count
        task_ids = [other if other != task_id else "" for other in self.task_ids]
        return type(self)(
            encoder,
            self.buffer.append(rows.arms, rows.rewards, X, rows.weights),
            [*task_ids, task_id],
            np.append(self.row_counts, len(X)),
            pending,
            probability,
            prior,
            self.parameters,
        )

    def with_arm(self, arm_features: ArmFeatures) -> Self:
        """Return the store whose prior has one more arm, the last of ``arm_features``."""
        return replace(self, prior=self.prior and self.prior.with_arm(arm_features))

    def _take_latest(self, max_tasks: int, max_rows: int) -> Self:
        """Drop superseded rows, and the oldest tasks beyond the limits. One task stays."""
        kept = np.flatnonzero(list(map(bool, self.task_ids)))[-max_tasks:]
        totals = self.row_counts[kept[::-1]].cumsum()
        kept = kept[-max(int((totals <= max_rows).sum()), 1) :]
        is_kept = np.isin(np.arange(len(self.task_ids)), kept).repeat(self.row_counts)
        table = AppendOnlyArray(self.buffer.table.array[is_kept])
        buffer = self.buffer._replace(table=table)
        task_ids = [self.task_ids[index] for index in kept.tolist()]
        return replace(
            self, buffer=buffer, task_ids=task_ids, row_counts=self.row_counts[kept]
        )

    def refit(
        self,
        arm_features: ArmFeatures,
        max_tasks: int,
        task_lengths: FloatArray,
        rng: np.random.Generator,
    ) -> Self:
        """Return the store with a prior that is fitted to its latest ``max_tasks`` tasks."""
        feature_count = self.prior.basis.size if self.prior else 1
        width = max(feature_count, self.buffer.table.array.shape[1])
        store = self._take_latest(max_tasks, min(MAX_ROWS, MAX_CELLS // width))
        rows = ObservationBatch(*store.buffer.get_arrays())
        types = self.encoder.column_types or ()
        default = TaskModel.create_default(types, rows, arm_features)
        previous = default, create_parameters(default)
        is_binary = default.link.is_binary
        if self.prior and self.parameters and self.prior.link.is_binary == is_binary:
            previous = self.prior, self.parameters
        Psi = default.arm_basis.transform(arm_features.table)
        prior, parameters = refit_prior(
            previous, default, rows, store.row_counts, Psi, rng
        )
        prior = replace(prior, task_lengths=task_lengths)
        prior = prior.with_fallback_probability(self.fallback_probability)
        return replace(store, pending_count=0.0, prior=prior, parameters=parameters)

    def summarize_components(self) -> tuple[FloatArray, FloatArray]:
        """Return the weights, largest first, and the mean rewards over stored contexts."""
        assert self.prior and self.parameters
        weights, components = self.parameters.mixture.weights, self.prior.groups[0]
        X = take_sample(self.buffer.get_arrays()[2])
        Phi = self.prior.transform(X[:, None])
        arms = np.arange(len(components.loadings))
        order, means = np.argsort(-weights, kind="stable"), []
        for k in order:
            is_selected = np.arange(len(weights)) == k
            selected = components._replace(log_weights=np.where(is_selected, 0.0, -1e9))
            fallback = self.prior.groups[1]._replace(log_weights=np.array([-1e9]))
            moments = predict_mixture((selected, fallback), Phi, arms)
            row_means = self.prior.link.compute_reward_moments(*moments)[0]
            means.append(row_means.mean(axis=0))
        return weights[order], np.array(means)
