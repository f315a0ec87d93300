"""`BayesTransfer`: stores recent tasks' statistics, and refits a mixture prior to them."""

from typing import ClassVar

import numpy as np

from bandit_lib.core.limits import check_memory
from bandit_lib.core.random_state import create_generator, draw_seed
from bandit_lib.core.transaction import transactional
from bandit_lib.core.types import ArmsLike, Data, FloatArray, IntArray, Seed
from bandit_lib.core.validation import check_integer
from bandit_lib.features.arm_features import ArmFeatures
from bandit_lib.features.table_encoder import TableEncoder
from bandit_lib.persistence.declaration import serializable
from bandit_lib.transfer.bayes.components import (
    MixtureComponents,
    append_arm,
    create_components,
)
from bandit_lib.transfer.bayes.sampler import MixtureConfig, SplitMergeSampler
from bandit_lib.transfer.bayes.scale import (
    RewardScale,
    estimate_scale,
    winsorize_statistics,
)
from bandit_lib.transfer.bayes.task import BayesState, BayesTask, create_task_prior
from bandit_lib.transfer.contextual.task import ContextualTask, ThompsonTask
from bandit_lib.transfer.learner import Learner
lazy from bandit_lib.transfer.contextual.model import ObservationBatch
lazy from bandit_lib.transfer.contextual.population import Population


@serializable(
    "learner.bayes_transfer",
    max_tasks=">0",
    task_ids="tasks",
    statistics="3 tasks arms",
    labels="tasks >=-1",
    noise_variance_ratios="arms",
)
class BayesTransfer(Learner[BayesTask]):
    """Fits a Dirichlet-process mixture to finished tasks, as the prior of new ones.

    It needs neither the number of models nor the scale of the rewards. Tasks may differ
    in length, and many may be open at once. A few corrupt rewards are clipped, while
    large payoffs that recur count in full. No regret bound is known for it.

    A task uses a context if it is given one, raw rows included, and ``arm_features`` (a
    value or a raw row for each arm) with or without one. The prior is then a mixture over
    reward functions, with low-rank variation within each component. It is refitted
    whenever the new tasks reach a tenth of the stored ones, so one `learn` can take
    seconds. A call without a context is answered by the context-free mixture. If the last
    task had contexts, `models` averages each component's rewards over the stored ones.

    ``horizon`` is the number of rounds in a task, if known; a task may still be shorter
    or longer. ``memory`` is the number of recent tasks to learn from; raise it if each
    has few rewards. `learn` takes time and space proportional to ``memory`` × arms.

    ``arms``, ``explore`` and ``seed`` are as for `Learner`.

    >>> learner = bl.BayesTransfer(["tea", "coffee"], seed=0)
    >>> for _ in range(30):
    ...     task = learner.new_task()
    ...     task.update_many(["tea", "coffee"] * 10, [2.0, 7.0, 4.0, 9.0] * 5)
    ...     learner.learn(task)
    >>> learner.models[0].round()
    array([3., 8.])
    """

    task_type: ClassVar[type[BayesTask]] = ContextualTask
    _config: MixtureConfig
    _horizon: int  # 0 if it is unknown
    _max_tasks: int
    _task_ids: list[str]  # oldest first
    _statistics: FloatArray  # (pulls, sample means, squared deviations) × tasks × arms
    _labels: IntArray  # each task's component, or -1
    _scale: RewardScale
    _noise_variance_ratios: FloatArray
    _components: MixtureComponents
    _arm_features: ArmFeatures
    _population: Population | None  # of the tasks that had contexts or arm features

    def __init__(
        self,
        arms: ArmsLike,
        arm_features: Data = None,
        *,
        horizon: int | None = None,
        memory: int = 500,
        explore: float = 0.0,
        seed: Seed = None,
    ) -> None:
        super().__init__(arms, seed, explore)
        self._horizon = 0 if horizon is None else check_integer(horizon, "horizon")
        self._max_tasks, n = check_integer(memory, "memory"), self.n_slots
        check_memory(8 * self._max_tasks * n, "The stored tasks", "Lower memory.")
        self._config, self._task_ids = MixtureConfig(), []
        self._statistics, self._labels = np.zeros((3, 0, n)), np.zeros(0, np.int64)
        self._scale, self._noise_variance_ratios = RewardScale(), np.ones(n)
        self._components = create_components(np.zeros((2, 0)), n, self._scale)
        self._arm_features = ArmFeatures.from_data(
            arm_features, self.arms, TableEncoder()
        )
        self._population = None

    @property
    @transactional
    def weights(self) -> FloatArray:
        """The fraction of the stored tasks that each row of `models` accounts for.

        The largest comes first. Components of under 2% are left out of both.
        """
        return self._summarize_components()[0]

    def _get_models(self) -> FloatArray:
        return self._summarize_components()[1]

    def _summarize_components(self) -> tuple[FloatArray, FloatArray]:
        """Return weights and means, of the contextual mixture if the last task had one."""
        population, task_count = self._population, max(len(self._task_ids), 1)
        weights = self._components.task_counts / task_count
        means = self._components.mean
        if (
            population
            and population.prior
            and self._task_ids[-1] in population.task_ids
        ):
            weights, means = population.summarize_components()
        return weights[weights >= 0.02], means[weights >= 0.02]

    def _create_task(self, task_id: str, seed: int) -> BayesTask:
        task_count, pull_count = len(self._task_ids), self._statistics[0].sum()
        state = BayesState(
            create_task_prior(self._components, self._scale, self._config),
            self._scale,
            self._noise_variance_ratios.copy(),
            statistics=np.zeros((3, self.n_slots)),
            gittins_indices=np.full(self.n_slots, -np.inf),
            horizon=float(self._horizon),
            mean_task_length=float(pull_count / task_count) if task_count else 100.0,
            horizon_inflation=self._config.horizon_inflation / (1 + task_count),
        )
        arguments = self._arms, task_id, state, seed
        if issubclass(self.task_type, ContextualTask):
            return self.task_type(*arguments, self._population, self._arm_features)
        return self.task_type(*arguments)

    def _learn_task(self, task: BayesTask, arm_indices: IntArray) -> None:
        new = np.zeros((3, 1, self.n_slots))
        new[:, 0, arm_indices] = task.state.statistics
        is_same = np.array([other == task.task_id for other in self._task_ids], bool)
        if new[0].sum() <= self._statistics[0, is_same].sum():
            return  # the task has no pulls beyond those already stored
        kept = np.flatnonzero(~is_same)
        kept = kept[max(0, len(kept) + 1 - self._max_tasks) :]
        self._task_ids = [*(self._task_ids[j] for j in kept.tolist()), task.task_id]
        self._statistics = np.hstack([self._statistics.take(kept, axis=1), new])
        self._labels = np.append(self._labels[kept], -1)
        self._refit_mixture()
        if isinstance(task, ContextualTask) and task._buffer is not None:
            rows = ObservationBatch(*task._buffer.get_arrays())
            self._learn_rows(task, rows._replace(arms=arm_indices[rows.arms]))

    def _learn_rows(self, task: ContextualTask, rows: ObservationBatch) -> None:
        population = self._population or Population.create(task._encoder)
        population = population.with_task(
            task.task_id, task._encoder, rows, task._posterior
        )
        if population.is_refit_due:
            rng = create_generator(draw_seed(self._random_state))
            lengths = self._statistics[0].sum(axis=1)
            population = population.refit(
                self._arm_features, self._max_tasks, lengths, rng
            )
        self._population = population

    def _refit_mixture(self) -> None:
        statistics = winsorize_statistics(self._statistics)
        scale = estimate_scale(statistics.reshape(3, -1), RewardScale())
        # The cap on the weight lets a task's own rewards still move its scale.
        self._scale = scale._replace(weight=min(scale.weight, 20.0))
        if scale.noise_variance == 0:
            self._components = create_components(np.zeros((2, 0)), self.n_slots, scale)
            return
        by_arm = statistics.transpose(2, 0, 1).copy()
        variances = [estimate_scale(arm, self._scale).noise_variance for arm in by_arm]
        # The floor keeps an arm with constant rewards from getting infinite precision.
        ratios = np.maximum(np.divide(variances, scale.noise_variance), 0.5)
        pulls, sample_mean, _ = statistics
        data = pulls / (scale.noise_variance * ratios), sample_mean
        rng = create_generator(draw_seed(self._random_state))
        sampler = SplitMergeSampler(data, scale, self._config, rng)
        self._labels, self._components = sampler.resample_labels(self._labels)
        self._noise_variance_ratios = ratios

    def _add_arm(self, features: Data) -> None:
        self._statistics = np.pad(self._statistics, ((0, 0), (0, 0), (0, 1)))
        self._noise_variance_ratios = np.append(self._noise_variance_ratios, 1)
        self._components = append_arm(self._components, self._scale)
        self._arm_features = table = self._arm_features.with_arm(features)
        self._population = self._population and self._population.with_arm(table)

    def _check_arm_features(self, arm: int, features: Data) -> None:
        self._arm_features.check_unchanged(arm, features)


@serializable("learner.thompson_transfer")
class ThompsonTransfer(BayesTransfer):
    """`BayesTransfer` whose tasks play Thompson sampling under the contextual prior.

    `theory.compute_mixture_regret_bound` covers such a task for as long as it keeps the
    prior that it started with, if its rewards are Gaussian with the estimated noise and
    none is clipped. Its regret is usually higher than the default's. Its decisions are
    random, so its logs suit `evaluate`. Tasks need no context, and ignore ``horizon``.

    ``arms``, ``arm_features``, ``memory``, ``explore`` and ``seed`` are as for
    `BayesTransfer`.
    """

    task_type = ThompsonTask
