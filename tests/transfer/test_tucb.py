"""The tUCB learner: estimation, deduplication of tasks and memory use."""

import copy
import math
import pickle

import numpy as np
import pytest

import bandit_lib as bl

MODELS = np.array([[0.9, 0.2, 0.4], [0.3, 0.7, 0.1]])
for_all_estimators = pytest.mark.parametrize(
    "estimator", ["interleaved", "thirds", "first_three"]
)


def create_learner(n_models=2, horizon=60, **options):
    return bl.TUCB(3, n_models, horizon, 100, seed=0, **options)


def run_noise_free(task, means, steps):
    for _ in range(steps):
        arm = task.select()
        task.update(arm, means[arm])
    return task


def train_learner(learner, tasks=10, steps=20):
    for index in range(tasks):
        learner.learn(run_noise_free(learner.new_task(), MODELS[index % 2], steps))
    return learner


def sort_models(models):
    return models[np.argsort(-models[:, 0])]


@for_all_estimators
def test_noise_free_rewards_give_exact_models(estimator):
    learner = train_learner(create_learner(estimator=estimator))
    np.testing.assert_allclose(sort_models(learner.models), MODELS, atol=1e-9)


@pytest.mark.parametrize(
    ("estimator", "views"),
    [
        ("interleaved", (0.25, 0.35, 0.45)),
        ("thirds", (0.15, 0.35, 0.55)),
        ("first_three", (0.1, 0.2, 0.3)),
    ],
)
def test_estimator_determines_batches(estimator, views):
    learner = bl.TUCB(1, 1, 6, 1, estimator=estimator)
    task = learner.new_task()
    task.update_many([0] * 6, [0.1, 0.2, 0.3, 0.4, 0.5, 0.6])
    learner.learn(task)
    x, y, z = views
    assert learner.models[0, 0] == pytest.approx((x * y * z) / (x * y))  # M3 / M2


def test_task_matches_umucb_with_learner_models():
    learner = train_learner(create_learner(constant=0.1))
    assert learner.uncertainty == pytest.approx(
        0.1 * math.sqrt(math.log(2 * 2 * 3 * 100 * 60) / 10)
    )
    reference = bl.UMUCB(learner.models, learner.uncertainty, 60, seed=0)
    task = run_noise_free(learner.new_task(), MODELS[1], 200)
    assert (
        task.pulls.tolist() == run_noise_free(reference, MODELS[1], 200).pulls.tolist()
    )
    assert task.pulls[2] == 3


@pytest.mark.parametrize("rewards", [MODELS[0], np.zeros(3)])
def test_task_without_estimates_matches_ucb(rewards):
    learner = create_learner()
    for _ in range(5):  # the moments have rank 1 or 0, below n_models=2
        learner.learn(run_noise_free(learner.new_task(), rewards, 20))
    assert learner.models.shape == (0, 3)
    task, ucb = learner.new_task(), bl.HorizonUCB(3, 60, n_models=2, seed=0)
    run_noise_free(task, MODELS[0], 300), run_noise_free(ucb, MODELS[0], 300)
    assert task.pulls.tolist() == ucb.pulls.tolist()
    assert task.fallbacks == 300


@for_all_estimators
def test_incremental_and_stale_learn_calls_equal_single_call(estimator, tmp_path):
    incremental = train_learner(create_learner(estimator=estimator))
    single_call, task = copy.deepcopy(incremental), incremental.new_task()
    rng, saved = np.random.default_rng(0), []
    for index in range(8):  # 5 pulls are too few to count, and 80 are past the horizon
        for reward in rng.random(5 if index < 2 else 12):
            task.update(task.select(), reward)
        task.save(tmp_path / "task")
        saved.append(bl.load(tmp_path / "task"))
        incremental.learn(task)
        incremental.save(tmp_path / "learner")
        incremental, task = bl.load(tmp_path / "learner"), bl.load(tmp_path / "task")
    for stale_task in saved:
        incremental.learn(stale_task)
    before = single_call.models
    single_call.learn(task)
    assert incremental.learned == single_call.learned == 11
    np.testing.assert_allclose(
        sort_models(incremental.models), sort_models(single_call.models), atol=1e-9
    )
    assert np.abs(sort_models(before) - sort_models(single_call.models)).max() > 1e-3


def test_open_tasks_can_be_learned_in_any_order():
    learner, rng = create_learner(), np.random.default_rng(0)
    tasks = [learner.new_task() for _ in range(20)]
    for _ in range(30):
        for index, task in enumerate(tasks):
            arm = task.select()
            task.update(arm, MODELS[index % 2, arm])
        for index in rng.permutation(20)[:7]:
            learner.learn(tasks[index])
    assert learner.learned == 20
    np.testing.assert_allclose(sort_models(learner.models), MODELS, atol=1e-9)


def test_task_counts_after_three_rewards_per_arm():
    learner = create_learner()
    learner.learn(task := run_noise_free(learner.new_task(), MODELS[0], 8))
    assert learner.learned == 0 and learner.uncertainty == math.inf
    learner.learn(run_noise_free(task, MODELS[0], 1))
    assert learner.learned == 1


@for_all_estimators
def test_memory_is_independent_of_sample_count(estimator):
    def measure_pickle_size(sample_count, call_count):
        learner = create_learner(1, 30_000, estimator=estimator)
        rng = np.random.default_rng(0)
        for _ in range(3):
            task = learner.new_task()
            for _ in range(call_count):
                task.update_many(np.arange(sample_count) % 3, rng.random(sample_count))
                learner.learn(task)
        return len(pickle.dumps(learner))

    assert measure_pickle_size(900, 30) < 1.2 * measure_pickle_size(9, 2)


def test_state_with_200_arms_is_smaller_than_third_moment():
    learner = bl.TUCB(200, 2, 600, 100)
    means = np.random.default_rng(0).random((2, 200))
    arms = np.tile(range(200), 3)
    for index in range(20):
        task = learner.new_task()
        task.update_many(arms, means[index % 2, arms])
        learner.learn(task)
    np.testing.assert_allclose(
        sort_models(learner.models), sort_models(means), atol=1e-8
    )
    assert len(pickle.dumps(learner)) < 8 * 200**3 / 10


@for_all_estimators
def test_removed_arm_is_imputed_and_can_be_restored(estimator):
    learner = train_learner(create_learner(estimator=estimator))
    learner.remove_arm(2)
    assert train_learner(learner, tasks=30).learned == 40
    learner.add_arm(2)
    np.testing.assert_allclose(sort_models(learner.models), MODELS, atol=1e-8)


def test_foreign_task_is_aligned_by_arm_name():
    learner = bl.TUCB(["a", "b", "c"], 1, 9, 1)
    task = bl.TUCB(["b", "c", "a"], 1, 9, 1).new_task()
    learner.learn(run_noise_free(task, {"a": 0.1, "b": 0.5, "c": 0.8}, 9))
    np.testing.assert_allclose(learner.models, [[0.1, 0.5, 0.8]])
    with pytest.raises(ValueError, match="2 of the learner's 3 arms"):
        learner.learn(bl.TUCB(["a", "b"], 1, 9, 1).new_task())


def test_reading_models_does_not_change_decisions():
    inspected, reference = create_learner(), create_learner()
    for index in range(6):
        for learner in (inspected, reference):
            learner.learn(run_noise_free(learner.new_task(), MODELS[index % 2], 20))
        assert np.isfinite(inspected.models).all()
    assert inspected.new_task().select_many(30) == reference.new_task().select_many(30)


def test_late_regret_is_below_ucb():
    policies = {
        "tUCB": bl.TUCB(3, 2, 500, 600),
        "UCB": bl.HorizonUCB(3, 500, n_models=2),
    }
    environment = bl.envs.FiniteModels(MODELS)
    regret = bl.compare(
        policies, environment, 500, episodes=600, seed=0, progress=False
    ).regret
    assert regret["tUCB"][0, :20].mean() > 0.9 * regret["UCB"][0, :20].mean()
    assert regret["tUCB"][0, -200:].mean() < 0.8 * regret["UCB"][0, -200:].mean()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_models": 4}, "more than the 3 arms"),
        ({"n_models": 0}, "n_models"),
        ({"horizon": 8}, "horizon must be at least 9"),
        ({"constant": -1}, "constant"),
        ({"estimator": "halves"}, "interleaved"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(ValueError, match=message):
        create_learner(**options)
