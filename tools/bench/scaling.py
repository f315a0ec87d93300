"""Timing benchmarks of bandit_lib by problem size and by interface."""

import pickle
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

import bandit_lib as bl
from tools.bench.problems import Problem, load_classification
from tools.bench.timing import format_duration, measure_cpu_time

type PolicyFactory = Callable[[int, int], Any]
"""Creates a policy from the numbers of arms and features."""

DEFAULT_SIZES = {"arms": 10, "features": 20, "rounds": 1000}
VARIED_SIZES = {
    "arms": (2, 100, 1000),
    "features": (2, 200, 800),
    "rounds": (100, 10_000, 100_000),
}


def _create_kmtl(arm_count: int, feature_count: int) -> Any:
    kernel = bl.RBF(0.5 / feature_count)
    return bl.KMTLUCB(
        arm_count, kernel=kernel, similarity=0.1, ridge=0.1, bonus=0.1, budget=500
    )


POLICY_FACTORIES: dict[str, PolicyFactory] = {
    "Thompson": lambda arms, _: bl.Thompson(arms),
    "LinUCB": lambda arms, _: bl.LinUCB(arms),
    "KMTLUCB, budget 500": _create_kmtl,
    "AutoKMTL": lambda arms, _: bl.AutoKMTL(arms),
}


def _measure_growth(
    create_policy: PolicyFactory, arm_count: int, feature_count: int, round_count: int
) -> str:
    """Time the last 1,000 rounds, after a log whose arms are half optimal, half random."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(round_count, feature_count))
    labels = np.argmax(X @ rng.normal(size=(feature_count, arm_count)), axis=1)
    policy, start = create_policy(arm_count, feature_count), max(round_count - 1000, 0)
    choices = np.where(
        rng.random(round_count) < 0.5, labels, rng.integers(arm_count, size=round_count)
    )
    policy.update_many(choices[:start], (choices == labels)[:start], X[:start])
    result = Problem.from_labels(X[start:], labels[start:], arm_count).run_policy(
        policy
    )
    megabytes = len(pickle.dumps(policy)) / 1e6
    return f"{format_duration(result.seconds_per_round)}, {megabytes:.3g} MB"


def benchmark_growth() -> Iterator[list[str]]:
    """The mean time of the last 1,000 rounds and the size of the state, one axis at a time.

    An `AutoKMTL` refit that falls in those rounds dominates its time. After a long log, an
    alarm triggers one in some runs and not in others.
    """
    yield ["Problem", *POLICY_FACTORIES]
    problems = {"10 arms, 20 features, 1,000 rounds": DEFAULT_SIZES}
    for axis, values in VARIED_SIZES.items():
        problems |= {
            f"{size:,} {axis}": DEFAULT_SIZES | {axis: size} for size in values
        }
    for create_policy in POLICY_FACTORIES.values():
        _measure_growth(create_policy, 3, 3, 1200)  # Warm-up: load compiled code.
    for name, sizes in problems.items():
        yield [
            name,
            *(
                _measure_growth(create_policy, *sizes.values())
                for create_policy in POLICY_FACTORIES.values()
            ),
        ]


def _create_calls(policy: Any, path: Path) -> dict[str, Callable[[], object]]:
    problem = load_classification("Pendigits", 10_000)
    X, arms = problem.contexts, problem.arm_count
    names = [f"x{j}" for j in range(X.shape[1])]
    frame, polars_frame = pd.DataFrame(X, columns=names), pl.DataFrame(X, schema=names)
    choices = np.random.default_rng(0).integers(arms, size=len(X))
    history = (choices, problem.get_rewards(choices), frame)
    initial_pickle = pickle.dumps(policy)
    policy.update_many(*history)
    policy.save(path)
    return {
        "`select`, an array": partial(policy.select, X[0]),
        "`select`, a mapping": partial(policy.select, frame.iloc[0].to_dict()),
        "`select`, a pandas row": partial(policy.select, frame.iloc[0]),
        "`select`, a one-row pandas frame": partial(policy.select, frame[:1]),
        "`select`, a one-row Polars frame": partial(policy.select, polars_frame[:1]),
        "`predict`": partial(policy.predict, X[0]),
        "`decide`": partial(policy.decide, X[0]),
        "`select_many`, 10,000 rows of pandas": partial(policy.select_many, frame),
        "`update_many`, the same rows": lambda: pickle.loads(
            initial_pickle
        ).update_many(*history),
        "`evaluate`, the same rows": lambda: bl.evaluate(
            pickle.loads(initial_pickle), *history, np.full(len(X), 1 / arms)
        ),
        "`save`": partial(policy.save, path),
        "`load`": partial(bl.load, path),
    }


def _measure_call(call: Callable[[], object]) -> str:
    first_seconds = measure_cpu_time(call, repeat_count=1)
    call_count = int(0.02 / max(first_seconds, 2e-5)) + 1
    return format_duration(
        first_seconds
        if first_seconds > 2
        else measure_cpu_time(call, call_count, repeat_count=2)
    )


def benchmark_interfaces() -> Iterator[list[str]]:
    """Each call, for a policy trained on 10,000 rows of Pendigits."""
    yield ["Call", *POLICY_FACTORIES]
    with tempfile.TemporaryDirectory() as directory:
        columns = [
            _create_calls(create_policy(10, 16), Path(directory) / name)
            for name, create_policy in POLICY_FACTORIES.items()
        ]
        for call in columns[0]:
            yield [call, *(_measure_call(column[call]) for column in columns)]


def _measure_learner(learner: Any, arms: int) -> str:
    rng = np.random.default_rng(0)
    models, tasks = rng.random((2, arms)), []
    pulls = np.tile(np.arange(arms), 6)
    for episode in range(40):
        tasks.append(learner.new_task())
        tasks[-1].update_many(
            pulls, rng.random(len(pulls)) < models[episode % 2, pulls]
        )
    learn_seconds = measure_cpu_time(
        lambda: list(map(learner.learn, tasks)), repeat_count=1
    ) / len(tasks)
    return f"{_measure_call(learner.new_task)}, {format_duration(learn_seconds)}"


def benchmark_learners() -> Iterator[list[str]]:
    """The time of `new_task`, and the mean time of `learn` over 40 tasks of two types."""
    yield ["Arms", "TUCB", "BayesTransfer"]
    for index, arms in enumerate((3, 7, 70, 200)):
        tucb = bl.TUCB(arms, n_models=2, horizon=6 * arms, episodes=40)
        row = [
            _measure_learner(learner, arms)
            for learner in (tucb, bl.BayesTransfer(arms))
        ]
        if index:  # The first row is a warm-up that loads compiled code.
            yield [str(arms), *row]
