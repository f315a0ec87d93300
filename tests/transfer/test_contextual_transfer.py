"""`BayesTransfer` with contexts and arm features, through its public interface."""

import copy
import datetime
import pickle

import numpy as np
import pandas as pd
import pytest

import bandit_lib as bl
from bandit_lib.transfer.contextual import population
from bandit_lib.transfer.contextual import task as task_module
from tests.catalogue import ContextFreeTransfer
from tests.contract.harness import assert_rejected, create_copies

PROBE = np.array([[-1.0, 0], [1.0, 0]])


def create_log(rng, row_count, sign=1):
    """Return uniform play in which arms 0 and 1 pay ±``sign`` × the first column."""
    arms, X = rng.integers(2, size=row_count), rng.normal(size=(row_count, 2))
    return arms, sign * (1 - 2 * arms) * X[:, 0] + rng.normal(0, 0.3, row_count), X


def learn_log(learner, *log, **options):
    task = learner.new_task()
    task.update_many(*log, **options)
    learner.learn(task)
    return task


def create_learner(
    signs=(1,), task_count=12, learner_class=bl.BayesTransfer, **options
):
    rng, learner = np.random.default_rng(0), learner_class(2, seed=0, **options)
    for index in range(task_count):
        learn_log(learner, *create_log(rng, 30, signs[index % len(signs)]))
    return learner


@pytest.mark.parametrize("learner_class", [bl.BayesTransfer, bl.ThompsonTransfer])
def test_new_task_predicts_context_effect(learner_class):
    task = create_learner(learner_class=learner_class).new_task()
    np.testing.assert_allclose(
        task.predict_many(PROBE).mean, [[-1, 1], [1, -1]], atol=0.3
    )
    assert task.probabilities(PROBE)[[0, 1], [1, 0]].min() > 0.8


def test_one_reward_identifies_component():
    learner = create_learner((1, -1), 40)
    assert learner.weights == pytest.approx([0.5, 0.5], abs=0.05)
    for sign in (1, -1):
        task = learner.new_task()
        task.update(0, 1.5 * sign, [1.5, 0])
        np.testing.assert_allclose(task.predict([-1, 0]).mean, [-sign, sign], atol=0.25)


def test_models_are_not_biased_by_selection():
    learner, rng = create_learner(), np.random.default_rng(1)
    for _ in range(20):
        X = rng.normal(size=(30, 2))
        learn_log(
            learner, 1 * (X[:, 0] < 0), np.abs(X[:, 0]) + rng.normal(0, 0.3, 30), X
        )
    np.testing.assert_allclose(learner.weights @ learner.models, 0, atol=0.15)


@pytest.mark.parametrize("batch_size", [1, 5])
def test_compare_passes_contexts(batch_size):
    env = bl.envs.RelatedTasks("identical", arms=3, columns=2)
    learners = {"with": bl.BayesTransfer(3), "without": ContextFreeTransfer(3)}
    regret = bl.compare(
        learners, env, 30, episodes=24, batch_size=batch_size, seed=0
    ).regret
    assert regret["with"][0, 12:].mean() < 0.3 * regret["without"][0, 12:].mean()


def test_results_without_contexts_equal_those_of_context_free_tasks():
    env = bl.envs.FiniteModels(bl.envs.paper_models())
    learners = {"new": bl.BayesTransfer(7), "plain": ContextFreeTransfer(7)}
    for batch_size in (1, 10):
        regret = bl.compare(
            learners, env, 50, episodes=8, batch_size=batch_size, seed=0
        ).regret
        assert np.array_equal(regret["new"], regret["plain"])


def test_raw_rows_are_matched_by_name_between_open_tasks(tmp_path):
    learner, rng = bl.BayesTransfer(["coat", "shirt"], seed=0), np.random.default_rng(0)
    for index, task in enumerate([learner.new_task() for _ in range(8)]):
        for town in rng.choice(["Oslo", "Cairo"], 30).tolist():
            day = datetime.date(2024, 1, int(rng.integers(1, 29))) if index else None
            row = {"town": town, "day": day, "age": rng.choice([20, 50, np.nan])}
            row = dict(reversed(row.items())) if index % 2 else row
            arm = task.select(row)
            task.update(arm, (arm == "coat") == (town == "Oslo"), row)
        learner.learn(task)
    for clone in create_copies(learner, tmp_path):
        rows = [{"town": "Oslo"}, {"town": "cairo"}]
        assert clone.new_task().select_many(rows) == ["coat", "shirt"]


def test_nonlinear_effect_is_learned():
    learner, rng = bl.BayesTransfer(2, seed=0), np.random.default_rng(0)
    for _ in range(30):
        arms, _, X = create_log(rng, 60)
        learn_log(learner, arms, arms * np.abs(X[:, 0]) + rng.normal(0, 0.2, 60), X)
    means = learner.new_task().predict_many([[-1, 0], [0, 0], [1, 0]]).mean[:, 1]
    np.testing.assert_allclose(means, [1, 0, 1], atol=0.25)


def test_weighted_clicks_give_their_rates():
    learner = bl.BayesTransfer(2, seed=0)
    for _ in range(8):
        weights = [980, 20, 950, 50] * 2
        learn_log(
            learner, [0, 0, 1, 1] * 2, [0, 1] * 4, np.ones((8, 1)), weights=weights
        )
    np.testing.assert_allclose(
        learner.new_task().predict([1]).mean, [0.02, 0.05], rtol=0.3
    )


def test_arm_features_predict_new_arm_without_contexts():
    doses, rng = np.linspace(0, 1, 8), np.random.default_rng(0)
    learner = bl.BayesTransfer(8, doses, seed=0)
    for _ in range(10):
        arms = rng.integers(8, size=30)
        learn_log(learner, arms, 4 * doses[arms] + rng.normal(0, 0.3, 30))
    task = learner.new_task()
    for agent in (learner, task):
        agent.add_arm("new", [0.8])
    for policy in (task, learner.new_task()):
        assert policy.predict().mean[-1] == pytest.approx(3.2, abs=0.4)
    with pytest.raises(ValueError, match="add_arm needs features"):
        learner.add_arm("other")


def test_arms_of_task_are_mapped_by_name():
    learner, rng = create_learner(task_count=2), np.random.default_rng(1)
    task = learner.new_task()
    for agent, names in (learner, "xy"), (task, "yx"):
        for name in names:
            agent.add_arm(name)
    task.update_many(["x", "y"] * 20, [2, -2] * 20, rng.normal(size=(40, 2)))
    learner.learn(task)
    assert np.diff(learner.new_task().predict([0, 0]).mean[2:]) < -1


def test_task_that_is_learned_again_is_stored_once():
    learner, rng = create_learner(task_count=2), np.random.default_rng(1)
    task = learner.new_task()
    for _ in range(3):
        task.update_many(*create_log(rng, 10))
        learner.learn(task)
    assert learner._population.row_counts.tolist() == [30, 30, 30]


def test_memory_is_bounded(monkeypatch):
    sizes = [len(pickle.dumps(create_learner(task_count=n, memory=5))) for n in (8, 32)]
    assert sizes[1] < 1.3 * sizes[0]
    monkeypatch.setattr(population, "MAX_ROWS", 100)
    monkeypatch.setattr(task_module, "MAX_TASK_ROWS", 64)
    learner, rng = create_learner(), np.random.default_rng(0)
    assert len(learner._population.buffer.table) <= 100
    task = learner.new_task()
    for _ in range(20):
        task.update_many(*create_log(rng, 20))
        assert len(task._buffer.table) <= 64
    assert task.select_many(PROBE) == [1, 0]


def test_task_on_another_scale_discards_prior():
    task = create_learner().new_task()
    arms, rewards, X = create_log(np.random.default_rng(1), 40, -1)
    for row in zip(arms, 1000 + 50 * rewards, X, strict=True):
        task.update(*row)
    np.testing.assert_allclose(task.predict(PROBE[0]).mean, [1050, 950], atol=20)


def test_corrupt_reward_has_bounded_influence():
    task = create_learner().new_task()
    task.update_many(*create_log(np.random.default_rng(1), 20))
    task.update(0, 1e9, PROBE[0])
    assert np.abs(task.predict_many(PROBE).mean).max() < 5


def test_first_payment_after_zeros_ends_probit():
    learner, rng = bl.BayesTransfer(2, seed=0), np.random.default_rng(0)
    for _ in range(25):
        learn_log(learner, [0, 1] * 5, np.zeros(10), rng.normal(size=(10, 2)))
    task = learn_log(learner, [0, 1] * 50, [0, 80] * 50, rng.normal(size=(100, 2)))
    assert task.predict([0, 0]).mean[1] == pytest.approx(80, abs=10)
    assert learner.new_task().predict([0, 0]).mean[1] > 1


@pytest.mark.parametrize("scale", [0, 1e-60, 1, 1e60])
def test_constant_and_noise_free_rewards_give_finite_predictions(scale):
    learner, rng = bl.BayesTransfer(3, seed=0), np.random.default_rng(0)
    for row_count in (1, 2, 3, *[20] * 10):
        arms, _, X = create_log(rng, row_count)
        X[:, 1] = X[:, 0]
        learn_log(learner, arms, scale * (arms + X[:, 0]) + 7 * (not scale), 1e30 * X)
    mean, width = learner.new_task().predict([0, 0])
    expected = [0, scale] if scale else [7, 7]
    np.testing.assert_allclose(mean[:2], expected, atol=0.2 * (scale or 1))
    assert np.isfinite(width).all()


def test_rewards_without_contexts_warn_and_update_context_free_model():
    task, plain = (
        cls(2, seed=0).new_task() for cls in (bl.BayesTransfer, ContextFreeTransfer)
    )
    for arm, reward, x in zip(*create_log(np.random.default_rng(0), 12), strict=True):
        assert task.select(x) == plain.select(x)
        plain.update(arm, reward)
        with pytest.warns(UserWarning, match="a reward has no context") as record:
            task.update(arm, reward)
    assert record[0].filename == __file__
    assert np.array_equal(task.predict(PROBE[0]), plain.predict())


def test_call_without_context_uses_context_free_model():
    task = create_learner().new_task()
    plain = create_learner(learner_class=ContextFreeTransfer).new_task()
    for policy in (task, plain):
        policy.update_many([0, 1] * 20, [2, -1] * 20, np.zeros((40, 2)))
    np.testing.assert_allclose(task.predict().mean, plain.predict().mean, atol=0.2)
    assert [task.select(), task.select([]), *task.select_many(2)] == [0] * 4


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (object(), "1 features, but earlier ones had 2"),
        ([object(), 1], "position 0 must be a number"),
        ([np.inf, 1], "position 0 is infinite"),
        ({"age": 1}, "earlier ones had no names"),
    ],
)
def test_invalid_context_is_rejected(x, message):
    task = create_learner(task_count=2).new_task()
    with assert_rejected(task, ValueError, message):
        task.update(0, 1, x)


def test_task_with_other_columns_is_rejected():
    learner = bl.BayesTransfer(2, seed=0)
    first, second, third = (learner.new_task() for _ in range(3))
    first.update(0, 1, {"day": 3})
    second.update(0, 1, {"age": 3})
    third.update(0, 1, {"day": datetime.date(2024, 1, 1)})
    learner.learn(first)
    before = copy.deepcopy(learner)
    with pytest.raises(ValueError, match=r"context has the unknown features \['age'\]"):
        learner.learn(second)
    with pytest.raises(ValueError, match=r"column 'day'.*Timestamp"):
        learner.learn(third)
    assert learner._task_ids == before._task_ids


def test_related_tasks_share_population_until_change():
    env, rng = bl.envs.RelatedTasks("identical", change_at=2), np.random.default_rng(0)
    weights = [
        np.linalg.lstsq(np.c_[np.ones(9), X], rounds.means)[0]
        for blocks in env.iterate_episodes(9, 4, rng)
        for X, rounds in blocks
    ]
    assert [np.allclose(weights[j], weights[j + 1]) for j in range(3)] == [
        True,
        False,
        True,
    ]
    with pytest.raises(ValueError, match="kind must be one of"):
        bl.envs.RelatedTasks("similar")
    with pytest.raises(ValueError, match="click_rate"):
        bl.envs.RelatedTasks(click_rate=0)


def test_panel_plays_each_task_once():
    class FirstArm:
        def select(self, x):
            return "a"

        def update(self, arm, reward, x):
            assert x["town"] == "York"

    X, policies = pd.DataFrame({"town": ["York"] * 6}), {"first": FirstArm()}
    env = bl.envs.Panel(X, pd.get_dummies(list("babbbb")), list("xyxzzz"))
    assert sorted(bl.compare(policies, env, 5, episodes=3).regret["first"][0]) == [
        0,
        2,
        3,
    ]
    assert sorted(bl.compare(policies, env, 1, episodes=3).regret["first"][0]) == [
        0,
        1,
        1,
    ]
    assert bl.compare(policies, env, 9).regret["first"][0, -1] in (0, 2, 3)
    with pytest.raises(ValueError, match="episodes=4 is more than the panel's 3 tasks"):
        bl.compare(policies, env, 5, episodes=4)
    with pytest.raises(ValueError, match="tasks has no label in row 1"):
        bl.envs.Panel([[1], [2]], np.eye(2), ["x", None])
