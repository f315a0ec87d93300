"""Selection, prediction and learning, in every environment."""

import copy
import inspect
from collections import Counter

import numpy as np
import pytest
from scipy import stats

import bandit_lib as bl
from tests.catalogue import ARMS, LEARNERS, POLICIES
from tests.contract.harness import (
    PROBE_CONTEXTS,
    assert_predictions_close,
    clear_pending,
    create_trained_policy,
    for_all_policies,
    for_log_accepting_policies,
    generate_log,
    parametrize_entries,
    predict_probe,
    record_behavior,
    run_rounds,
)

X = np.random.default_rng(0).uniform(-1, 1, (60, 3, 2))
ENVIRONMENTS = {
    "Bernoulli": bl.envs.Bernoulli({"a": 0.2, "b": 0.5, "c": 0.8}),
    "FiniteModels": bl.envs.FiniteModels([[0.2, 0.5, 0.8], [0.7, 0.4, 0.1]]),
    "Classification": bl.envs.Classification(X[:, 0], X[:, :, 0].argmax(axis=1)),
    "Table": bl.envs.Table(X[:, 0], X[:, :, 0] ** 2, clicks=True),
    "Table-per-arm": bl.envs.Table(X, X[:, :, 0] ** 2),
    "RelatedArms": bl.envs.RelatedArms(3, noise=0),
    "RelatedTasks": bl.envs.RelatedTasks(arms=3, columns=2, click_rate=0.3),
    "Panel": bl.envs.Panel(X[:, 0], X[:, :, 0] ** 2, np.arange(60) % 4),
    "SyntheticNews": bl.envs.SyntheticNews(3),
    "Clicks": bl.envs.Clicks(X[:, 0], arms=3),
    "DriftingClicks": bl.envs.DriftingClicks(X[:, 0], arms=3),
    "Revenue": bl.envs.Revenue(X[:, 0], arms=3),
    "Corrupted": bl.envs.Corrupted(X[:, 0], arms=3),
}


def find_public_subclasses(module, base):
    members = (getattr(module, name) for name in module.__all__)
    return {c for c in members if inspect.isclass(c) and issubclass(c, base)} - {base}


def requires_unit_interval_rewards(entry):
    agent = entry.create(ARMS)
    policy = agent.new_task() if isinstance(agent, bl.Learner) else agent
    return policy._reward_range == (0, 1)


def test_catalogue_lists_every_public_class():
    listed = {type(e.create(ARMS)) for e in (*POLICIES.values(), *LEARNERS.values())}
    assert find_public_subclasses(bl, bl.Policy) <= listed
    assert find_public_subclasses(bl, bl.Learner) <= listed
    environment_classes = {type(env) for env in ENVIRONMENTS.values()}
    assert find_public_subclasses(bl.envs, bl.envs.Environment) == environment_classes


@pytest.mark.parametrize("env", ENVIRONMENTS.values(), ids=ENVIRONMENTS)
@parametrize_entries(entries=POLICIES | LEARNERS)
def test_compare_runs_in_every_environment(entry, env):
    agents = {
        "one": entry.create(env.arms, seed=1),
        "two": entry.create(env.arms, seed=1),
    }
    is_unbounded = isinstance(env, bl.envs.Revenue | bl.envs.Corrupted)
    if requires_unit_interval_rewards(entry) and (
        is_unbounded or isinstance(env, bl.envs.SyntheticNews)
    ):
        with pytest.raises(ValueError, match=r"(takes rewards|must be) in \[0, 1\]"):
            bl.compare(agents, env, 200, seed=0)
        return
    batch_size = 1 if isinstance(agents["one"], bl.SupKMTLUCB) else None
    options = {"batch_size": batch_size, "seed": 0}
    by_step = bl.compare(agents, env, 15, **options).regret
    assert np.array_equal(by_step["one"], by_step["two"])
    max_gap = 50 if is_unbounded else 1.5
    step_regret = np.diff(by_step["one"][0], prepend=0)
    assert ((step_regret >= 0) & (step_regret <= max_gap)).all()
    by_episode = bl.compare({"one": agents["one"]}, env, 10, episodes=2, **options)
    assert (
        (by_episode.regret["one"] >= 0) & (by_episode.regret["one"] <= 10 * max_gap)
    ).all()


@for_all_policies
def test_regret_is_below_uniform_selection(entry):
    env = bl.envs.Table(X[:, 0], np.tile([0.2, 0.8, 0.2], (60, 1)), resample=True)
    steps = 200 if entry.contextual else 2000
    result = bl.compare({"policy": entry.create(env.arms, seed=0)}, env, steps, seed=0)
    uniform_regret = steps * 0.6 * 2 / 3
    assert result.final("policy")[0] < 0.6 * uniform_regret


@for_all_policies
def test_zero_rewards_lead_to_every_arm_being_selected(entry):
    policy, selected = entry.create(ARMS, seed=0), []
    for _ in range(60):
        selected.append(policy.select(PROBE_CONTEXTS[0]))
        policy.update(selected[-1], 0, PROBE_CONTEXTS[0])
    assert set(selected) == set(ARMS)


@for_all_policies
def test_seed_determines_choices(entry):
    def record_choices(seed):
        return run_rounds(entry.create(ARMS, seed=seed, explore=0.5), 25)

    assert record_choices(0) == record_choices(0) != record_choices(1)
    assert record_choices(np.random.default_rng(5)) == record_choices(
        np.random.default_rng(5)
    )


@parametrize_entries(
    lambda entry: (
        (entry.contextual and not entry.has_prior)
        or entry.create in (bl.UCB, bl.Thompson)
    )
)
def test_ties_are_broken_randomly(entry):
    first_choices = {
        entry.create(ARMS, seed=seed).select(PROBE_CONTEXTS[0]) for seed in range(30)
    }
    assert first_choices == set(ARMS)


@for_all_policies
def test_predict_does_not_modify_state(entry):
    policy = create_trained_policy(entry)
    original = copy.deepcopy(policy)
    scores = policy.predict(PROBE_CONTEXTS[1])
    assert scores.mean.shape == scores.width.shape == (3,)
    assert np.isfinite(scores.mean).all()
    assert (scores.width >= 0).all()
    np.testing.assert_allclose(predict_probe(policy)[:, 1], scores, atol=1e-9)
    scores.mean[:], scores.width[:] = 7, 7
    policy.arms.clear()
    assert record_behavior(policy) == record_behavior(original)


@for_all_policies
def test_decide_returns_selection_probability(entry):
    policy = create_trained_policy(entry, rounds=6, explore=0.3)
    decisions, selected = [], []
    for _ in range(200):
        decisions.append(policy.decide(PROBE_CONTEXTS[0]))
        clear_pending(policy)
        selected += policy.select_many(PROBE_CONTEXTS[:1])
        clear_pending(policy)
    probabilities = policy.probabilities(PROBE_CONTEXTS[:1].repeat(3, axis=0))
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert probabilities.min() >= 0.1 - 1e-12
    for arm, propensity in decisions:
        # With random scores, the probabilities are Monte Carlo estimates.
        assert propensity == pytest.approx(probabilities[0, ARMS.index(arm)], abs=0.1)
    if not isinstance(policy, bl.AutoKMTL):  # whose rows see the earlier ones pending
        selected = policy.select_many(PROBE_CONTEXTS[:1].repeat(200, axis=0))
    for arms in ([arm for arm, _ in decisions], selected):
        counts = [Counter(arms)[arm] for arm in ARMS]
        assert stats.chisquare(counts, 200 * probabilities[0]).pvalue > 1e-5


@for_all_policies
def test_exploration_respects_allowed(entry):
    policy = create_trained_policy(entry, explore=1)
    decisions = {
        policy.decide(PROBE_CONTEXTS[0], allowed=["c", "a"]) for _ in range(25)
    }
    assert decisions == {("a", 0.5), ("c", 0.5)}


@for_log_accepting_policies
def test_pending_decisions_do_not_affect_delayed_updates(entry):
    reference, delayed = entry.create(ARMS, seed=0), entry.create(ARMS, seed=0)
    (_, rewards, X), order = generate_log(12), np.random.default_rng(0).permutation(12)
    arms = [delayed.select(x) for x in X]
    for row in order:
        for instance in (reference, delayed):
            instance.update(arms[row], rewards[row], X[row])
    assert_predictions_close(delayed, reference)


@for_all_policies
def test_out_of_range_reward_is_learned_or_rejected(entry):
    for reward in (50, -3.5):
        # In SupKMTLUCB, only the first reward is certain to reach the stage of predict.
        policy = create_trained_policy(
            entry, rounds=0 if "logs" in entry.unsupported else 30
        )
        arm = policy.select(PROBE_CONTEXTS[0])
        before = predict_probe(policy)
        try:
            policy.update(arm, reward, PROBE_CONTEXTS[0])
        except ValueError as error:
            assert "reward must be in [0, 1]" in str(error)
            assert np.array_equal(predict_probe(policy), before)
        else:
            assert not np.array_equal(predict_probe(policy), before)
            assert np.isfinite(predict_probe(policy)[0]).all()
            assert len(run_rounds(policy, 3)) == 3


@for_all_policies
def test_evaluate_covers_true_value_and_does_not_modify_policy(entry):
    policy = create_trained_policy(entry)
    original, (arms, _, X) = copy.deepcopy(policy), generate_log(240)
    rewards = np.random.default_rng(1).random(240) < 0.4
    result = bl.evaluate(policy, arms, rewards, X, [1 / 3] * 240, level=0.9999)
    assert list(result) == ["replay", "ips", "self_normalised", "doubly_robust"]
    assert all(estimate.low < 0.4 < estimate.high for estimate in result.values())
    assert record_behavior(policy) == record_behavior(original)
