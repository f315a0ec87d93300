"""The interface between an environment and a simulation."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from bandit_lib.core.arms import ArmRegistry, to_list
from bandit_lib.core.protocols import Rounds
from bandit_lib.core.random_state import create_random_state
from bandit_lib.core.types import Arm, Data, FloatArray, Seed
from bandit_lib.core.validation import check_array, check_integer, is_missing
from bandit_lib.experiments.contexts import Cells, format_batch, is_raw
from bandit_lib.features.tables import ColumnNames, read_table

type RoundBlock = tuple[Cells | None, Rounds]
BLOCK_SIZE = 1024


class Sample(NamedTuple):
    """One run of an environment, with what a policy never observes."""

    X: Data
    """The context of each round, as ``select_many`` takes them, or None."""
    means: FloatArray
    """Rounds × arms of mean rewards."""
    rewards: FloatArray
    """Rounds × arms of realized rewards."""


class Environment:
    """The base class. A subclass sets ``arms`` and supplies `rounds`."""

    arms: list[Arm]
    features: ColumnNames = None
    batch_size: int = 1
    """The default ``batch_size`` of `compare`."""

    def rounds(self, steps: int, rng: Generator) -> Iterator[RoundBlock]:
        """Yield the blocks of one run or episode, each as contexts (or None) and rounds.

        The blocks hold ``steps`` rounds in all, drawn from the Generator ``rng``.
        """
        raise NotImplementedError

    def iterate_episodes(
        self, steps: int, episode_count: int, rng: Generator
    ) -> Iterator[Iterator[RoundBlock]]:
        """Yield the blocks of each episode of one run. By default they are independent.

        There are ``episode_count`` episodes of ``steps`` rounds, drawn from the Generator
        ``rng``.
        """
        return (self.rounds(steps, rng) for _ in range(episode_count))

    def require_steps(self, steps: int) -> None:
        """Raise ValueError if ``steps`` exceeds the available rows of data."""

    def sample(self, steps: int, seed: Seed = None) -> Sample:
        """Return the contexts ``X``, ``means`` and ``rewards`` of one run.

        The run has ``steps`` rounds. ``seed`` is an integer or a NumPy Generator.
        """
        rng = np.random.default_rng(int(create_random_state(seed)[0]))
        blocks = list(self.rounds(check_integer(steps, "steps"), rng))
        means = np.concatenate([rounds.means[rounds.rows] for _, rounds in blocks])
        rewards = np.concatenate([tabulate_rewards(rounds) for _, rounds in blocks])
        if not (contexts := [X for X, _ in blocks if X is not None]):
            return Sample(None, means, rewards)
        X = np.concatenate(contexts)
        return Sample(
            format_batch(X, self.features) if is_raw(X) else X, means, rewards
        )


def read_rewards(rewards: Data, *bounds: float) -> tuple[FloatArray, list[Arm]]:
    """Return a table of rows × arms within ``bounds``, and the arms that label it."""
    values, names = read_table(rewards, "rewards")
    means = check_array(values, "rewards", 2, *bounds)
    return means, list(ArmRegistry.from_names(names or means.shape[1]).names)


def read_labels(values: Data, name: str) -> list[Any]:
    """Return ``values`` as a list, or raise ValueError if one is missing."""
    labels = to_list(values, name)
    for row, label in enumerate(labels):
        if is_missing(label):
            raise ValueError(f"{name} has no label in row {row}")
    return labels


def split_steps(steps: int, block_size: int = BLOCK_SIZE) -> Iterator[int]:
    """Yield the size of each block of a run."""
    return (min(block_size, steps - start) for start in range(0, steps, block_size))


def compute_rewards(rounds: Rounds, steps: Any, columns: Any) -> FloatArray:
    """Return the rewards of ``columns`` at ``steps``, two indices that broadcast."""
    means = rounds.means[rounds.rows[steps], columns]
    noise = rounds.noise[steps if rounds.noise.ndim == 1 else (steps, columns)]
    return np.asarray(noise < means if rounds.clicks else means + noise, np.float64)


def tabulate_rewards(rounds: Rounds) -> FloatArray:
    """Return every arm's reward in every round."""
    steps, columns = np.ogrid[: len(rounds.rows), : rounds.means.shape[1]]
    return compute_rewards(rounds, steps, columns)
