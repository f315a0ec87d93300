"""Timing benchmarks of context-free policies, `compare` and `rtp`."""

import itertools
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
lazy import gymnasium
lazy from river import bandit, proba
lazy from tensorly.decomposition import symmetric_parafac_power_iteration

import bandit_lib as bl
from tools.bench.timing import TimingComparison, measure_cpu_time

MEANS = bl.envs.paper_models()[0].tolist()


def _create_river_policy(name: str) -> Any:
    if name == "UCB":
        return bandit.UCB(delta=1, seed=0)
    return bandit.ThompsonSampling(proba.Beta(), seed=0)


def _measure_step(select: Any, update: Any) -> float:
    rewards = itertools.cycle(
        (np.random.default_rng(0).random((997, 7)) < MEANS).tolist()
    )

    def run_step() -> None:
        arm = select()
        update(arm, 1.0 if next(rewards)[arm] else 0.0)

    return measure_cpu_time(run_step, call_count=20_000, repeat_count=5)


def benchmark_decisions() -> Iterator[TimingComparison]:
    """One decision and one update from Python, with 7 arms."""
    learner = bl.BayesTransfer(7, seed=0)
    rng = np.random.default_rng(0)
    for means in bl.envs.paper_models()[rng.integers(5, size=200)]:
        task, arms = learner.new_task(), rng.integers(7, size=500)
        task.update_many(arms, rng.random(500) < means[arms])
        learner.learn(task)
    cases: list[tuple[str, Any, str]] = [
        ("`UCB`", bl.UCB(7), "UCB"),
        ("`Thompson`", bl.Thompson(7), "Thompson"),
        ("a `BayesTransfer` task", learner.new_task(), "Thompson"),
    ]
    for workload, policy, peer_name in cases:
        peer = _create_river_policy(peer_name)
        peer_seconds = _measure_step(partial(peer.pull, list(range(7))), peer.update)
        seconds = _measure_step(policy.select, policy.update)
        yield TimingComparison(workload, seconds, f"River's {peer_name}", peer_seconds)


def _run_river_simulation(name: str, steps: int) -> None:
    class BernoulliEnv(gymnasium.Env):  # type: ignore[misc,type-arg,unused-ignore]
        action_space = gymnasium.spaces.Discrete(7)
        observation_space = gymnasium.spaces.Discrete(1)

        def reset(self, **options: Any) -> Any:
            self.remaining_steps = steps
            return 0, {}

        def step(self, arm: Any) -> Any:
            self.remaining_steps -= 1
            reward = self.np_random.random() < MEANS[arm]
            return 0, reward, not self.remaining_steps, False, {}

    for _ in bandit.evaluate(
        [_create_river_policy(name)], BernoulliEnv(), n_episodes=1, seed=0
    ):
        pass


def benchmark_simulation() -> Iterator[TimingComparison]:
    """`compare` with 7 arms: the time of a step, and of a job on one or two workers."""
    env = bl.envs.Bernoulli(MEANS)
    for name in ("UCB", "Thompson"):
        peer_seconds = (
            measure_cpu_time(partial(_run_river_simulation, name, 20_000)) / 20_000
        )
        for steps in (5000, 100_000):
            run = partial(bl.compare, {name: getattr(bl, name)(7)}, env, steps, runs=10)
            seconds = measure_cpu_time(run, repeat_count=7) / (10 * steps)
            workload = f"`{name}`, 10 runs of {steps:,} steps"
            yield TimingComparison(
                workload, seconds, "River's `evaluate`", peer_seconds
            )

    pendigits = bl.envs.Classification(*bl.datasets.load("pendigits"))
    policies = {"LinUCB": bl.LinUCB(pendigits.arms)}

    def measure_wall_time(worker_count: int) -> float:
        start = time.perf_counter()
        bl.compare(
            policies, pendigits, 10_000, runs=24, n_jobs=worker_count, progress=False
        )
        return time.perf_counter() - start

    parallel_seconds = min(measure_wall_time(2) for _ in range(2))
    serial_seconds = min(measure_wall_time(1) for _ in range(2))
    yield TimingComparison(
        "24 runs of `LinUCB` on two workers",
        parallel_seconds,
        "one worker",
        serial_seconds,
    )


def benchmark_tensors() -> Iterator[TimingComparison]:
    """Decomposing an orthogonal tensor to an error below 1e-10."""
    rng = np.random.default_rng(0)
    for rank in (5, 20):
        V = np.linalg.qr(rng.normal(size=(rank, rank)))[0]
        weights = rng.uniform(1, 2, rank)
        tensor = np.einsum("r,ri,rj,rk->ijk", weights, V, V, V)
        decompose = partial(bl.rtp, np.eye(rank), tensor, rank, seed=0)
        means, estimated_weights = decompose()
        reconstruction = np.einsum(
            "r,ri,rj,rk->ijk", estimated_weights, means, means, means
        )
        if (error := np.abs(reconstruction - tensor).max()) > 1e-10:
            raise RuntimeError(f"rtp error {error:.3g} at rank={rank} exceeds 1e-10")
        peer_seconds = measure_cpu_time(
            partial(symmetric_parafac_power_iteration, tensor, rank)
        )
        yield TimingComparison(
            f"`rtp`, rank {rank}",
            measure_cpu_time(decompose, 10),
            "TensorLy",
            peer_seconds,
        )
