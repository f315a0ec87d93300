"""Simulated logs with known policy values, and the coverage of `evaluate` on them.

``python -m tests.experiments.logged`` prints the figures of the limits page.
"""

from typing import NamedTuple

import numpy as np

import bandit_lib as bl

FIXED_METHODS = ["ips", "self_normalised", "doubly_robust"]


class Scenario(NamedTuple):
    """Three arms and one feature in [-1, 1]. The logging policy favours the worst arm."""

    row_count: int
    explore: float
    reward_scale: float = 1.0
    binary: bool = True
    """If False, rewards are log-normal."""
    gap: float = 0.0
    """The fraction of rows, those with the largest |x|, that never log the best arm."""
    outlier_count: int = 0
    """The number of rows with the best arm whose propensity is recorded as 1e-6."""

    def compute_means(self, x):
        columns = 0.4 + 0.3 * x, 0.25 + 0 * x, 0.4 - 0.3 * x
        return self.reward_scale * np.stack(columns, axis=-1)

    @property
    def optimal_value(self):
        """The mean reward of `create_optimal_policy`: E(0.4 + 0.3 |x|), scaled."""
        return self.reward_scale * 0.55

    def sample_log(self, rng):
        x = rng.uniform(-1, 1, self.row_count)
        means, rows = self.compute_means(x), np.arange(self.row_count)
        best = means.argmax(axis=1)
        available = np.ones(means.shape)
        available[rows, best] = np.abs(x) <= 1 - self.gap
        probabilities = self.explore * available / available.sum(axis=1, keepdims=True)
        probabilities[rows, means.argmin(axis=1)] += 1 - self.explore
        arms = rng.multinomial(1, probabilities).argmax(axis=1)
        propensities = probabilities[rows, arms]
        propensities[np.flatnonzero(arms == best)[: self.outlier_count]] = 1e-6
        if self.binary:
            rewards = 1.0 * (rng.random(self.row_count) < means[rows, arms])
        else:
            rewards = means[rows, arms] * rng.lognormal(-0.5, 1, self.row_count)
        return arms, rewards, x[:, None], propensities


SCENARIOS = {
    "uniform": Scenario(600, explore=1),
    "skewed": Scenario(2000, explore=0.15),
    "very skewed": Scenario(3000, explore=0.03),
    "skewed, heavy tails": Scenario(2000, explore=0.15, binary=False),
    "uniform, 0.5% clicks": Scenario(3000, explore=1, reward_scale=0.005 / 0.55),
    "skewed, 0.5% clicks": Scenario(10_000, explore=0.15, reward_scale=0.005 / 0.55),
    "uniform, 3% gap": Scenario(3000, explore=1, gap=0.03),
    "uniform, 10% gap": Scenario(3000, explore=1, gap=0.1),
    "skewed, one outlier": Scenario(2000, explore=0.15, outlier_count=1),
}


def create_optimal_policy():
    """Return a policy that plays the best arm: 0 if x is positive, and 2 if not."""
    policy = bl.LinUCB(3, bonus=0, ridge=1e-6)
    policy.update_many([0, 0, 2, 2], [1, -1, -1, 1], [[1], [-1], [1], [-1]])
    return policy


class StaticPolicy:
    """A user-defined equivalent of `create_optimal_policy` that ignores updates."""

    def select(self, x):
        return 0 if x[0] > 0 else 2

    def update(self, arm, reward, x):
        pass


def measure_coverage(scenario, log_count, seed=0):
    """Return each method's fraction of 95% intervals that contain the true value.

    A log that raises `ValueError` counts as a miss.
    """
    rng, hits = np.random.default_rng(seed), {}
    methods = [*([] if scenario.outlier_count else FIXED_METHODS), "shrinkage"]
    calls = (create_optimal_policy(), methods), (StaticPolicy(), ["replay"])
    for _ in range(log_count):
        log = scenario.sample_log(rng)
        for policy, names in calls:
            try:
                result = bl.evaluate(policy, *log, method=names, seed=rng)
            except ValueError:
                result = {}
            for name in names:
                hit = name in result and contains(result[name], scenario.optimal_value)
                hits[name] = hits.get(name, 0) + hit
    return {name: count / log_count for name, count in hits.items()}


def measure_learning_coverage(log_count, seed=0):
    """Return how often ten replays of 60 rounds cover UCB's mean reward in 60 online."""
    rng = np.random.default_rng(seed)
    scenario, policy = Scenario(20_000, 0.15), bl.UCB(3)
    env = bl.envs.Bernoulli(scenario.compute_means(np.array(0)))
    regret = bl.compare({"": policy}, env, 60, runs=1000, seed=rng, progress=False)
    online_value = 0.4 - regret.final("").mean() / 60
    options = {"method": "replay", "steps": 60, "runs": 10, "seed": rng}
    logs = (scenario.sample_log(rng) for _ in range(log_count))
    estimates = (bl.evaluate(policy, *log, **options)["replay"] for log in logs)
    return float(np.mean([contains(estimate, online_value) for estimate in estimates]))


SLATE_RATES, POSITION_FACTORS = np.linspace(0.9, 0.4, 6), np.array([1, 0.9, 0.8])
TARGET_SLATE, DEFAULT_SLATE = [0, 1, 2], [3, 4, 5]
SLATE_VALUE = 0.3 * np.mean(SLATE_RATES[TARGET_SLATE] * POSITION_FACTORS)


class StaticSlatePolicy:
    """Always shows `TARGET_SLATE`, whose mean reward per position is `SLATE_VALUE`."""

    arms = range(6)

    def select_top_k(self, k, x):
        return TARGET_SLATE[:k]


def sample_slate_log(rng, row_count=600):
    """Return tables in which both the weights and the rewards of a slate are correlated.

    The logging policy shows one of two slates, and only 30% of visitors ever click.
    """
    is_target = rng.random((row_count, 1)) < 0.3
    arms = np.where(is_target, TARGET_SLATE, DEFAULT_SLATE)
    is_engaged = rng.random((row_count, 1)) < 0.3
    clicks = rng.random(arms.shape) < is_engaged * SLATE_RATES[arms] * POSITION_FACTORS
    return arms, 1.0 * clicks, None, np.where(is_target, 0.3, 0.7).repeat(3, axis=1)


def measure_slate_coverage(log_count, seed=0, flatten=False, **options):
    """Return `measure_coverage` for slates. ``flatten`` passes columns and positions."""
    rng, methods, hits = np.random.default_rng(seed), [*FIXED_METHODS, "shrinkage"], []
    for _ in range(log_count):
        log = sample_slate_log(rng)
        policy = np.tile(np.eye(6)[TARGET_SLATE], (600, 1, 1))
        if flatten:
            log = [None if table is None else table.ravel() for table in log]
            policy, options["positions"] = policy.reshape(-1, 6), np.arange(1800) % 3
        result = bl.evaluate(policy, *log, method=methods, **options)
        hits.append([contains(result[name], SLATE_VALUE) for name in methods])
    return dict(zip(methods, np.mean(hits, axis=0).tolist(), strict=True))


def contains(estimate, value):
    return estimate.low <= value <= estimate.high


if __name__ == "__main__":
    for name, scenario in SCENARIOS.items():
        coverage = measure_coverage(scenario, 1000)
        print(f"{name:22}", *(f"{k} {v:.1%}" for k, v in coverage.items()), sep="  ")
    for flatten in (False, True):
        print(f"slates, {flatten=}", measure_slate_coverage(1000, flatten=flatten))
    print(
        f"UCB while learning, skewed log: replay {measure_learning_coverage(500):.1%}"
    )
