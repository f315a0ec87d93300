"""Environments in which each episode is a contextual task of its own."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from numpy.random import Generator
lazy from scipy.special import expit, logit

from bandit_lib.core.arms import ArmRegistry
from bandit_lib.core.labels import align_rows
from bandit_lib.core.protocols import Rounds
from bandit_lib.core.types import ArmsLike, Data, FloatArray, IntArray
from bandit_lib.core.validation import check_integer, check_scalar
from bandit_lib.experiments.contexts import check_context_shape, read_contexts
from bandit_lib.experiments.environment import (
    Environment,
    RoundBlock,
    read_labels,
    read_rewards,
    split_steps,
)

type Kind = Literal["clusters", "low_rank", "identical", "unrelated"]

_DEVIATIONS = {"clusters": 0.15, "low_rank": 0.1, "identical": 0.0, "unrelated": 1.0}
"""The standard deviation of a task's own part of each weight."""


class _TaskSequence(Environment):
    """A subclass supplies `iterate_episodes`. A run without episodes is one task."""

    def rounds(self, steps: int, rng: Generator) -> Iterator[RoundBlock]:
        return next(self.iterate_episodes(steps, 1, rng))


class RelatedTasks(_TaskSequence):
    """Tasks whose mean rewards are linear in a standard normal context, with unit noise.

    Each run draws its own population, and each episode a task from it. The means have a
    variance of about 1.

    ``arms`` is the number of arms.

    Parameters
    ----------
    kind
        How the tasks' weights are related. ``"clusters"``: near one of four centers.
        ``"low_rank"``: near a three-dimensional plane. ``"identical"``: all the same.
        ``"unrelated"``: independent.
    columns
        The length of a context.
    click_rate
        If given, rewards are clicks whose logit is the linear mean plus that of this rate.
    change_at
        The number of episodes after which the population is drawn anew.

    Examples
    --------
    >>> env = bl.envs.RelatedTasks("clusters")
    >>> result = bl.compare({"transfer": bl.BayesTransfer(env.arms)}, env, 20, episodes=3)
    >>> result.regret["transfer"].shape
    (1, 3)
    """

    def __init__(
        self,
        kind: Kind = "clusters",
        *,
        arms: ArmsLike = 5,
        columns: int = 4,
        click_rate: float | None = None,
        change_at: int | None = None,
    ) -> None:
        if kind not in (kinds := tuple(_DEVIATIONS)):
            raise ValueError(f"kind must be one of {kinds}, not {kind!r}")
        if click_rate is not None and check_scalar(click_rate, "click_rate", 0, 1) in (
            0,
            1,
        ):
            raise ValueError(
                f"click_rate must be above 0 and below 1, not {click_rate!r}"
            )
        self.arms, self.kind = list(ArmRegistry.from_names(arms).names), kind
        self.columns, self.click_rate = check_integer(columns, "columns"), click_rate
        self.change_at = (
            None if change_at is None else check_integer(change_at, "change_at")
        )

    def iterate_episodes(
        self, steps: int, episode_count: int, rng: Generator
    ) -> Iterator[Iterator[RoundBlock]]:
        shape = len(self.arms), self.columns + 1
        for episode in range(episode_count):
            if episode in (0, self.change_at):
                directions = rng.normal(size=(4, *shape))
            weights = np.tensordot(self._sample_factors(rng), directions, 1)
            weights += _DEVIATIONS[self.kind] * rng.normal(size=shape)
            yield self._iterate_blocks(weights / np.sqrt(shape[1]), steps, rng)

    def _sample_factors(self, rng: Generator) -> FloatArray:
        match self.kind:
            case "clusters":
                return np.eye(1, 4, int(rng.integers(4)))[0]
            case "low_rank":
                return np.append(1, rng.normal(size=3)) / 2
            case "identical":
                return np.eye(4)[0]
        return np.zeros(4)

    def _iterate_blocks(
        self, weights: FloatArray, steps: int, rng: Generator
    ) -> Iterator[RoundBlock]:
        for size in split_steps(steps):
            X, rows = rng.normal(size=(size, self.columns)), np.arange(size)
            means = weights[:, 0] + X @ weights[:, 1:].T
            if self.click_rate is None:
                yield X, Rounds(means, rows, rng.normal(size=size), False)
            else:
                rates = expit(logit(self.click_rate) + means)
                yield X, Rounds(rates, rows, rng.random(size), True)


class Panel(_TaskSequence):
    """Real tasks from a table: rows of contexts, every arm's reward, and each row's task.

    An episode is one task's rows in their order, or the first ``steps`` of them. Each run
    shuffles the tasks, and has at most as many episodes as there are tasks, which is
    ``task_count``. The columns of a data frame of ``rewards`` name the arms; for a choice
    among alternatives, pass ``pd.get_dummies(choices)``.

    ``X`` holds the contexts, and ``tasks`` a hashable task identifier for each row.
    """

    def __init__(self, X: Data, rewards: Data, tasks: Data) -> None:
        X, rewards, tasks = align_rows(X=X, rewards=rewards, tasks=tasks)
        self.X, self.features = read_contexts(X)
        self.means, self.arms = read_rewards(rewards)
        check_context_shape(self.X, len(self.means), len(self.arms))
        if len(labels := read_labels(tasks, "tasks")) != len(self.means):
            raise ValueError(
                f"rewards has {len(self.means)} rows, but tasks has {len(labels)}"
            )
        groups: dict[object, list[int]] = {}
        for row, label in enumerate(labels):
            groups.setdefault(label, []).append(row)
        self._task_rows = [np.array(rows) for rows in groups.values()]
        self.task_count = len(groups)

    def iterate_episodes(
        self, steps: int, episode_count: int, rng: Generator
    ) -> Iterator[Iterator[RoundBlock]]:
        if episode_count > self.task_count:
            raise ValueError(
                f"episodes={episode_count} is more than the panel's {self.task_count} tasks"
            )
        for task in rng.permutation(self.task_count)[:episode_count]:
            yield iter([self._create_block(self._task_rows[task][:steps])])

    def _create_block(self, rows: IntArray) -> RoundBlock:
        return self.X[rows], Rounds(self.means, rows, np.zeros(len(rows)), False)
