"""One run of one policy or learner in an environment."""

import contextlib
import copy
import reprlib
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from threadpoolctl import threadpool_limits

from bandit_lib.core.compilation import jit
from bandit_lib.core.protocols import is_compiled
from bandit_lib.core.types import Arm, FloatArray, IntArray
from bandit_lib.experiments.environment import Environment, RoundBlock
from bandit_lib.experiments.runners import create_runner


class Simulation(NamedTuple):
    """The configuration that all runs of a comparison share."""

    env: Environment
    steps: int
    episodes: int | None
    batch_size: int
    recorded: IntArray
    """The 1-based steps at which regret is recorded, if there are no episodes."""
    entropy: int
    report_progress: Callable[[int], object] | None
    """Called after each block with its number of rounds."""

    def run_agent(self, agent: Any, run_index: int) -> tuple[FloatArray, float]:
        """Return the regret of a clone of ``agent``, and the elapsed seconds.

        The regret has an entry for each recorded step, or for every episode.
        """
        start = time.perf_counter()
        # Separate streams make the environment independent of the agent's draws.
        env_rng, agent_rng = (
            np.random.default_rng([index, run_index, self.entropy]) for index in (0, 1)
        )
        columns = match_arms(agent, self.env)
        learner = clone_agent(agent, agent_rng) if hasattr(agent, "new_task") else None
        regret = np.empty(self.episodes or len(self.recorded))
        with limit_threads([agent]):
            episodes = self.env.iterate_episodes(
                self.steps, self.episodes or 1, env_rng
            )
            for episode, blocks in enumerate(episodes):
                if learner is None:
                    policy = clone_agent(agent, agent_rng)
                else:
                    policy = learner.new_task()
                out = regret[episode : episode + 1] if self.episodes else regret
                self._run_episode(policy, columns, blocks, out)
                if self.episodes and learner is not None:
                    learner.learn(policy)
        return regret, time.perf_counter() - start

    def _run_episode(
        self,
        policy: Any,
        columns: dict[Arm, int],
        blocks: Iterator[RoundBlock],
        out: FloatArray,
    ) -> None:
        """Write the cumulative regret to ``out``; with episodes, only the final value."""
        recorded = np.array([self.steps]) if self.episodes else self.recorded
        offset, total = 0, 0.0
        runner = create_runner(policy, columns, self.env.features, self.batch_size)
        for contexts, rounds in blocks:
            played = runner.run_block(contexts, rounds)
            regret = _accumulate_regret(rounds.means, rounds.rows, played, total)
            first, last = recorded.searchsorted((offset + 1, offset + len(played) + 1))
            is_dense = last - first == len(played)
            out[first:last] = (
                regret if is_dense else regret[recorded[first:last] - offset - 1]
            )
            offset, total = offset + len(played), regret[-1]
            if self.report_progress:
                self.report_progress(len(played))
        out[recorded.searchsorted(offset + 1) :] = total  # a task may end early
        runner.flush_feedback()


def match_arms(agent: Any, env: Environment) -> dict[Arm, int]:
    """Map each arm of ``agent`` to its index in ``env.arms``, by name or else as 0…N-1."""
    columns = {arm: column for column, arm in enumerate(env.arms)}
    arms = list(getattr(agent, "arms", env.arms))
    if len(arms) == len(columns) and all(arm in columns for arm in arms):
        return {arm: columns[arm] for arm in arms}
    if arms == list(range(len(columns))):
        return {arm: arm for arm in arms}
    raise ValueError(
        f"the policy has the arms {reprlib.repr(arms)}, but the environment has "
        f"{reprlib.repr(env.arms)}; build the policy from env.arms"
    )


def limit_threads(agents: Iterable[Any]) -> contextlib.AbstractContextManager[Any]:
    """Limit BLAS to one thread in this process, unless no agent uses it.

    The thread count affects rounding, so this makes results independent of ``n_jobs``.
    """
    if all(is_compiled(agent, has_contexts=True) for agent in agents):
        return contextlib.nullcontext()
    return threadpool_limits(1)


def clone_agent(agent: Any, rng: Generator) -> Any:
    """Return a deep copy of ``agent``, reseeded from ``rng`` if it has ``reseed``."""
    clone = copy.deepcopy(agent)
    if hasattr(clone, "reseed"):
        clone.reseed(rng)
    return clone


@jit
def _accumulate_regret(
    means: FloatArray, rows: IntArray, played: IntArray, total: float
) -> FloatArray:
    regret = np.empty(len(rows))
    row, best_mean = -1, 0.0
    for t in range(len(rows)):
        if rows[t] != row:
            row, best_mean = rows[t], means[rows[t]].max()
        total += best_mean - means[row, played[t]]
        regret[t] = total
    return regret
