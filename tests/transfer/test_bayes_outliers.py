"""`BayesTransfer` with corrupt rewards, and with large payoffs that are real."""

import numpy as np
import pytest

import bandit_lib as bl
from bandit_lib.core.protocols import Rounds
from bandit_lib.transfer.bayes.scale import winsorize_statistics

MEANS = np.array([0.2, 0.4, 0.6, 0.8])


def play_task(task, rewards):
    """Play rounds × arms of ``rewards``, and return the arms chosen."""
    rounds = Rounds(rewards, np.arange(len(rewards)), np.zeros(len(rewards)), False)
    return task.simulate_rounds(rounds, np.arange(rewards.shape[1]))


def measure_later_regret(corruptions):
    """Return the mean regret of tasks 30 to 79, given {(task, round): reward}."""
    rng, learner = np.random.default_rng(0), bl.BayesTransfer(4, horizon=100, seed=0)
    regret = []
    for index in range(80):
        means = MEANS[::-1] if index % 2 else MEANS
        rewards = rng.normal(means, 0.3, (100, 4))
        for (task_index, t), reward in corruptions.items():
            if task_index == index:
                rewards[t] = reward
        arms = play_task(task := learner.new_task(), rewards)
        regret.append(np.sum(MEANS.max() - means[arms]))
        learner.learn(task)
    return np.mean(regret[30:])


@pytest.mark.parametrize(
    "corruptions",
    [
        {(10, 50): 1e6},
        {(0, 0): 1e6},
        {(10, 0): -1e100},
        {(5, 0): 1e6, (12, 70): -1e6, (20, 1): 1e3},
    ],
)
def test_corrupt_rewards_do_not_increase_later_regret(corruptions):
    # Uniform play has a regret of 30.
    assert measure_later_regret(corruptions) < measure_later_regret({}) + 1


@pytest.mark.parametrize("reward", [1e6, -1e6])
def test_task_recovers_from_corrupt_reward(reward):
    rewards = np.random.default_rng(0).normal(MEANS, 0.3, (5000, 4))
    task = bl.BayesTransfer(4, seed=0).new_task()
    task.update_many(np.repeat(np.arange(4), 5), rewards[:5].T.ravel())
    task.update(0 if reward > 0 else 3, reward)
    assert np.mean(play_task(task, rewards)[2500:] == 3) > 0.9


@pytest.mark.parametrize(("rate", "payoff"), [(0.05, 20), (0.02, 400)])
def test_arm_with_rare_large_payoffs_is_found(rate, payoff):
    rng, learner = np.random.default_rng(0), bl.BayesTransfer(3, horizon=200, seed=0)
    shares = []
    for _ in range(150):
        rewards = 1.0 * (rng.random((200, 3)) < [0.5, 0.5, 0.4])
        rewards[:, 2] += payoff * (rng.random(200) < rate)
        shares.append(np.mean(play_task(task := learner.new_task(), rewards) == 2))
        learner.learn(task)
    assert np.mean(shares[100:]) > 0.7


def test_winsorization_leaves_gaussian_statistics_unchanged():
    rewards = np.random.default_rng(0).normal(MEANS, 1, (20, 50, 4))
    statistics = np.array([np.full((50, 4), 20), rewards.mean(0), 20 * rewards.var(0)])
    for task_count in (1, 2, 10, 50):
        subset = statistics[:, :task_count]
        np.testing.assert_array_equal(winsorize_statistics(subset), subset)
