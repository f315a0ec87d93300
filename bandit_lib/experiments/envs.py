"""Simulated environments for `compare`."""

import reprlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random import Generator

from bandit_lib.core.arms import ArmRegistry
from bandit_lib.core.labels import align_rows
from bandit_lib.core.protocols import Rounds
from bandit_lib.core.types import Data, FloatArray, IntArray
from bandit_lib.core.validation import (
    check_array,
    check_integer,
    check_positive,
    check_scalar,
)
from bandit_lib.experiments.contexts import check_context_shape, read_contexts
from bandit_lib.experiments.environment import (
    BLOCK_SIZE,
    Environment,
    RoundBlock,
    read_labels,
    read_rewards,
    split_steps,
)
from bandit_lib.experiments.tasks import Panel, RelatedTasks
from bandit_lib.experiments.traffic import Clicks, Corrupted, DriftingClicks, Revenue
from bandit_lib.features.tables import read_table

__all__ = [
    "Bernoulli",
    "Classification",
    "Clicks",
    "Corrupted",
    "DriftingClicks",
    "Environment",
    "FiniteModels",
    "Panel",
    "RelatedArms",
    "RelatedTasks",
    "Revenue",
    "SyntheticNews",
    "Table",
    "paper_models",
]

_CONTEXT_FREE_BLOCK_SIZE = 32_768


class FiniteModels(Environment):
    """Each episode samples a row of ``models`` as the arms' Bernoulli means.

    ``weights`` are the rows' relative frequencies, equal by default.
    """

    def __init__(self, models: Data, weights: Data = None) -> None:
        models, weights = align_rows(models=models, weights=weights)
        self.models = check_array(models, "models", 2, 0, 1)
        count = check_integer(len(self.models), "the number of models")
        arm_count = check_integer(self.models.shape[1], "the number of arms")
        columns: Any = list(getattr(models, "columns", range(arm_count)))
        self.arms = list(ArmRegistry.from_names(columns).names)
        frequencies = np.ones(count) if weights is None else weights
        frequencies = check_array(frequencies, "weights", 1, low=0)
        if len(frequencies) != count or not frequencies.any():
            raise ValueError(
                f"weights must be {count} numbers, not all of them zero, but is "
                f"{reprlib.repr(frequencies.tolist())}"
            )
        self.weights: FloatArray = frequencies / frequencies.sum()

    def rounds(self, steps: int, rng: Generator) -> Iterator[RoundBlock]:
        cumulative = self.weights.cumsum()
        model = cumulative.searchsorted(rng.random() * cumulative[-1], side="right")
        means = self.models[model : model + 1]
        for size in split_steps(steps, _CONTEXT_FREE_BLOCK_SIZE):
            yield None, Rounds(means, np.zeros(size, np.int64), rng.random(size), True)


def paper_models() -> FloatArray:
    """Return the transfer paper's Table 1: the means of 7 arms in each of 5 models.

    >>> bl.envs.paper_models().argmax(axis=1)
    array([0, 1, 2, 3, 4])
    """
    return np.array(
        [
            [0.90, 0.75, 0.45, 0.55, 0.58, 0.61, 0.65],
            [0.75, 0.89, 0.45, 0.55, 0.58, 0.61, 0.65],
            [0.20, 0.23, 0.45, 0.35, 0.30, 0.18, 0.25],
            [0.34, 0.31, 0.45, 0.725, 0.33, 0.37, 0.47],
            [0.60, 0.50, 0.45, 0.35, 0.95, 0.90, 0.80],
        ]
    )


class Bernoulli(FiniteModels):
    """Bernoulli rewards with the given ``means``, a sequence or a mapping from arm names."""

    def __init__(self, means: Data) -> None:
        values, names = read_table(means, "means")
        self.means = check_array(values, "means", 1, 0, 1)
        super().__init__(self.means[None])
        self.arms = list(names or self.arms)


class _DatasetEnvironment(Environment):
    """Shuffled rows of contexts, each with an index into a table of means."""

    noise = 0.0
    clicks = False

    def __init__(
        self, X: Data, means: FloatArray, rows: IntArray, resample: bool
    ) -> None:
        self.X, self.features = read_contexts(X)
        self.means, self._rows, self.resample = means, rows, resample
        check_context_shape(self.X, len(rows), len(self.arms))

    def require_steps(self, steps: int) -> None:
        if steps > len(self.X) and not self.resample:
            raise ValueError(
                f"{steps:,} steps need more than the {len(self.X):,} rows of data; use "
                "fewer steps, or build the environment with resample=True"
            )

    def rounds(self, steps: int, rng: Generator) -> Iterator[RoundBlock]:
        self.require_steps(steps)
        order = rng.permutation(len(self.X))
        for index, size in enumerate(split_steps(steps)):
            if self.resample:
                rows = rng.integers(len(self.X), size=size)
            else:
                rows = order[index * BLOCK_SIZE :][:size]
            noise = rng.random(size) if self.clicks else rng.normal(0, self.noise, size)
            yield self.X[rows], Rounds(self.means, self._rows[rows], noise, self.clicks)


class Table(_DatasetEnvironment):
    """Rows of contexts, raw or numeric, with every arm's mean reward for each row.

    A data frame's columns name the arms. A reward is its mean plus Gaussian noise with
    standard deviation ``noise``, or a Bernoulli draw if ``clicks`` is True. Each run
    shuffles the rows; ``resample`` draws them with replacement instead.

    ``X`` holds the contexts, and ``rewards`` the means, as rows × arms.
    """

    def __init__(
        self,
        X: Data,
        rewards: Data,
        *,
        noise: float = 0.0,
        clicks: bool = False,
        resample: bool = False,
    ) -> None:
        X, rewards = align_rows(X=X, rewards=rewards)
        means, self.arms = read_rewards(rewards, *((0, 1) if clicks else ()))
        self.noise, self.clicks = check_scalar(noise, "noise", low=0), bool(clicks)
        if noise and clicks:
            raise ValueError(f"pass noise={noise!r} or clicks=True, not both")
        super().__init__(X, means, np.arange(len(means)), resample)


class Classification(_DatasetEnvironment):
    """One arm per label, with reward 1 if correct and 0 if not. Regret is the error count.

    ``X`` has a context in each row, and ``y`` each row's label. Each run shuffles the
    rows; ``resample`` draws them with replacement instead, so ``steps`` may exceed the row
    count.
    """

    def __init__(self, X: Data, y: Data, *, resample: bool = False) -> None:
        X, y = align_rows(X=X, y=y)
        labels = read_labels(y, "y")
        arms = ArmRegistry.from_names(set(labels))
        self.arms = list(arms.names)
        super().__init__(X, np.eye(len(self.arms)), arms.get_indices(labels), resample)


class SyntheticNews(Environment):
    """The multi-task paper's toy problem, in which each arm has its own context.

    A user is uniform on an ellipse with half-axes 1 and ½. The context x of arm a = 1…N
    is the user rotated by aπ/(5N), and its reward is 1 - (x[1] - a/N + ½)².
    ``arm_features`` holds the angles.

    ``arms`` is the number of arms N.
    """

    def __init__(self, arms: int = 5) -> None:
        self.arms = list(range(check_integer(arms, "arms")))
        self._shares = np.arange(1, arms + 1) / arms
        self.arm_features: FloatArray = self._shares[:, None] * np.pi / 5

    def rounds(self, steps: int, rng: Generator) -> Iterator[RoundBlock]:
        for size in split_steps(steps):
            radius_squared, angle_fraction = rng.random((size, 2)).T
            disc = np.sqrt(radius_squared) * np.exp(2j * np.pi * angle_fraction)
            user = disc.real + 0.5j * disc.imag
            rotated = user[:, None] * np.exp(1j * self.arm_features.T)
            means = 1 - (rotated.imag - self._shares + 0.5) ** 2
            contexts = np.stack([rotated.real, rotated.imag], axis=-1)
            yield contexts, Rounds(means, np.arange(size), np.zeros(size), False)


class RelatedArms(Environment):
    """Arms are doses between 0 and 1, and the optimal dose depends on the context.

    The context is uniform on [-1, 1]². The reward is an RBF of the distance to the optimal
    dose, with peak 1, plus Gaussian ``noise``. It falls to 1/e at the distance ``width``,
    so 0.08 leaves a narrow best region. ``arm_features`` holds the doses.

    ``arms`` is the number of doses.
    """

    width = 0.25  # for pickles from version 0.1.0, which lack the attribute

    def __init__(self, arms: int = 30, noise: float = 0.1, width: float = 0.25) -> None:
        self.width = check_positive(width, "width")
        self.arms = list(range(check_integer(arms, "arms")))
        self.noise = check_scalar(noise, "noise", low=0)
        self.arm_features: FloatArray = np.linspace(0, 1, len(self.arms))[:, None]

    def mean_rewards(self, X: FloatArray) -> FloatArray:
        """Return every arm's mean reward for each row of ``X``."""
        optimal_dose = 0.5 + 0.3 * np.sin(2.5 * X[:, :1]) + 0.15 * X[:, 1:]
        return np.exp(-(((self.arm_features.T - optimal_dose) / self.width) ** 2))

    def rounds(self, steps: int, rng: Generator) -> Iterator[RoundBlock]:
        for size in split_steps(steps):
            X, noise = rng.uniform(-1, 1, (size, 2)), rng.normal(0, self.noise, size)
            yield X, Rounds(self.mean_rewards(X), np.arange(size), noise, False)
