"""Comparison of policies by simulation, with common random numbers."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from tqdm import tqdm

from bandit_lib.core.limits import check_memory
from bandit_lib.core.protocols import LearnerProtocol, PolicyProtocol
from bandit_lib.core.random_state import create_random_state
from bandit_lib.core.types import Seed
from bandit_lib.core.validation import check_integer
from bandit_lib.experiments.environment import Environment
from bandit_lib.experiments.results import Comparison
from bandit_lib.experiments.simulation import Simulation, limit_threads, match_arms

_BAR_OPTIONS: dict[str, Any] = {"unit": " rounds", "delay": 1, "leave": False}


def compare(
    policies: Mapping[Any, PolicyProtocol | LearnerProtocol],
    env: Environment,
    steps: int,
    *,
    runs: int = 1,
    episodes: int | None = None,
    batch_size: int | None = None,
    seed: Seed = None,
    n_jobs: int | None = None,
    record_every: int = 1,
    progress: bool = True,
) -> Comparison:
    """Run each policy in ``env``, and record its pseudo-regret.

    Each run uses a reseeded copy, so ``policies`` are not modified. Within a run, all
    of them receive the same contexts, tasks and noise.

    Parameters
    ----------
    policies
        Names mapped to policies or learners. Any object with ``select(x)`` and
        ``update(arm, reward, x)`` is accepted. ``x`` is an array of floats if the
        environment's rows are numeric, and otherwise a dict of raw cells.
    env
        One of `bandit_lib.envs`.
    steps
        The number of rounds in a run, or in an episode.
    runs
        The number of independent repetitions.
    episodes
        The number of tasks in a run. A learner learns from each; a policy is reset.
    batch_size
        The number of decisions between updates. Batches go through ``select_many`` and
        ``update_many`` if a policy has them, with raw rows as a list of dicts. By default
        ``env.batch_size``, which is 1 unless the environment says otherwise.
    seed
        Makes the result reproducible, for any ``n_jobs``.
    n_jobs
        The number of workers on the current joblib backend; -1 means all cores.
    record_every
        The interval, in steps or episodes, at which regret is recorded. The last always is.
        It does not change `Comparison.final` or the table.
    progress
        Show a progress bar after one second.

    Examples
    --------
    >>> env = bl.envs.Bernoulli([0.3, 0.7])
    >>> result = bl.compare({"UCB": bl.UCB(2)}, env, steps=500, runs=4, seed=0)
    >>> result.regret["UCB"].shape
    (4, 500)
    """
    _check_arguments(policies, env)
    steps, runs = check_integer(steps, "steps"), check_integer(runs, "runs")
    episodes = None if episodes is None else check_integer(episodes, "episodes")
    stride, length = check_integer(record_every, "record_every"), episodes or steps
    batch_size = env.batch_size if batch_size is None else batch_size
    batch_size = check_integer(batch_size, "batch_size")
    env.require_steps(steps)
    value_count = len(policies) * runs * length / stride
    check_memory(value_count, "The result", "Use a larger record_every.")
    recorded = np.minimum(np.arange(stride, length + stride, stride), length)
    entropy = int(create_random_state(seed)[0])

    jobs = [(name, run) for run in range(runs) for name in policies]
    regret = {name: np.empty((runs, len(recorded))) for name in policies}
    seconds = {name: np.empty(runs) for name in policies}
    episode_means = {name: np.empty(runs) for name in policies} if episodes else None
    total = len(jobs) * steps * (episodes or 1)
    bar: Any
    with (
        # The limit is process-wide, so it must be set before any worker thread starts.
        limit_threads(policies.values()),
        tqdm(total=total, **_BAR_OPTIONS) if progress else nullcontext() as bar,
    ):
        # A run in this process reports each block; a run in a worker, its completion.
        report = bar.update if progress and effective_n_jobs(n_jobs) == 1 else None
        simulation = Simulation(
            env, steps, episodes, batch_size, recorded, entropy, report
        )
        results = Parallel(n_jobs=n_jobs, return_as="generator", max_nbytes=None)(
            delayed(simulation.run_agent)(policies[name], run) for name, run in jobs
        )
        for result, (name, run) in zip(results, jobs, strict=True):
            values, seconds[name][run] = result
            if episode_means is not None:
                episode_means[name][run], values = values.mean(), values[recorded - 1]
            regret[name][run] = values
            if progress and not report:
                bar.update(total // len(jobs))
    unit = "episode" if episodes else "step"
    return Comparison(regret, seconds, recorded, unit, episode_means)


def _check_arguments(policies: Any, env: Any) -> None:
    if not isinstance(policies, Mapping):
        raise TypeError('policies must map names to policies, as in {"UCB": policy}')
    if not policies:
        raise ValueError("policies is empty")
    if not isinstance(env, Environment):
        raise TypeError(f"env must be an environment from bl.envs, not {env!r}")
    for name, agent in policies.items():
        is_agent = isinstance(agent, PolicyProtocol | LearnerProtocol)
        if isinstance(agent, type) or not is_agent:
            raise TypeError(
                f"{name!r} must be an object with select and update, or with new_task "
                f"and learn, not {agent!r}"
            )
        match_arms(agent, env)
