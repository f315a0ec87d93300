"""Timing benchmarks of `BayesTransfer` with contexts."""

import time
from collections.abc import Iterator

import numpy as np

import bandit_lib as bl
from bandit_lib.experiments.environment import tabulate_rewards
from tools.bench.problems import Problem
from tools.bench.timing import format_duration

SHAPES = (5, 4), (50, 50)
"""Pairs of arms and features."""
TASK_COUNTS = 100, 250, 500, 1000
ROUND_COUNT = 60


def _measure_shape(
    arm_count: int, feature_count: int, task_counts: tuple[int, ...]
) -> Iterator[list[str]]:
    env = bl.envs.RelatedTasks("clusters", arms=arm_count, columns=feature_count)
    episodes = env.iterate_episodes(
        ROUND_COUNT, max(task_counts), np.random.default_rng(0)
    )
    learner = bl.BayesTransfer(arm_count, seed=0)
    linucb = bl.LinUCB(arm_count)
    seconds = []
    for count, ((X, rounds),) in enumerate(episodes, 1):
        problem, task = Problem(X, tabulate_rewards(rounds)), learner.new_task()
        round_seconds = [
            problem.run_policy(p).seconds_per_round for p in (task, linucb)
        ]
        start = time.process_time()
        learner.learn(task)
        seconds.append([*round_seconds, time.process_time() - start])
        if count in task_counts:
            task_times, linucb_times, learn_times = np.transpose(seconds[count // 2 :])
            task_time, linucb_time = np.median(task_times), np.median(linucb_times)
            component_count = len(learner.weights) + 1
            yield [
                f"{arm_count} × {feature_count}",
                f"{count:,}",
                *map(format_duration, (task_time, linucb_time)),
                str(component_count),
                f"{task_time / linucb_time / component_count:.2f}",
                *map(format_duration, (learn_times.mean(), learn_times.max())),
            ]


def benchmark_transfer() -> Iterator[list[str]]:
    """`BayesTransfer` on clustered tasks of 60 rounds, over the later half of the tasks so far.

    A round is a median. The components include the fallback, and the ratio is a task's
    round ÷ `LinUCB`'s ÷ the components. The slowest `learn` is one that refits the prior.
    """
    yield [
        "Arms × features",
        "Tasks",
        "Round",
        "`LinUCB`",
        "Components",
        "Ratio",
        "Mean `learn`",
        "Slowest `learn`",
    ]
    list(_measure_shape(2, 2, (6,)))  # Warm-up: load compiled code.
    for shape in SHAPES:
        yield from _measure_shape(*shape, TASK_COUNTS)
