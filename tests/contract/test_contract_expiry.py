"""The state of long-removed arms expires, and their late rewards are still accepted."""

import copy
import math

import numpy as np
import pytest

import bandit_lib as bl
from tests.catalogue import ARMS
from tests.contract.harness import (
    PROBE_CONTEXTS,
    add_arm,
    assert_atomic,
    assert_rejected,
    create_copies,
    create_trained_policy,
    parametrize_entries,
    predict_probe,
    record_behavior,
    run_rounds,
)

for_expiring_policies = parametrize_entries(
    lambda entry: entry.contextual and entry.create(ARMS)._min_retained_arms < math.inf
)
RETAINED_COUNT, CONTEXT = 4, PROBE_CONTEXTS[0]


@pytest.fixture(autouse=True)
def retain_few_arms(monkeypatch):
    monkeypatch.setattr(bl.AutoKMTL, "_min_retained_arms", RETAINED_COUNT)


@pytest.mark.parametrize("policy_class", [bl.UCB, bl.Thompson])
def test_context_free_policy_keeps_active_arms_through_expiry(policy_class):
    policy = policy_class(["bad", "good"], seed=0)
    policy.update_many(["bad", "good"] * 200, [0, 1] * 200)
    for arm in range(2100):
        policy.add_arm(arm)
        policy.update(arm, 0.5)
        policy.remove_arm(arm)
    assert policy.n_slots < 1200
    policy.update(0, 1.0)  # expired, so it is ignored
    np.testing.assert_allclose(policy.predict().mean, [0, 1], atol=0.01)
    assert policy.select() == "good"
    policy.add_arm(2099)
    assert policy.predict().mean[-1] == pytest.approx(0.5)


def replace_arms(entry, policy, names):
    """Add each arm, give it one reward and remove it."""
    for index, name in enumerate(names):
        add_arm(entry, policy, name)
        policy.update(name, index % 2, CONTEXT)
        policy.remove_arm(name)


@for_expiring_policies
def test_late_reward_of_expired_arm_is_accepted_and_unknown_arm_is_not(entry, tmp_path):
    original, expired = create_trained_policy(entry), ["old", 7, ("old", 1.5)]
    replace_arms(entry, original, [*expired, *range(100, 110)])
    expected = record_behavior(copy.deepcopy(original))
    for policy in (*create_copies(original, tmp_path), original):
        for arm in (*expired, np.int64(7), np.str_("old")):
            policy.update(arm, 1, CONTEXT)
        weights = np.ones(3)
        policy.update_many(expired, [1, 1, 0], [CONTEXT] * 3, weights=weights)
        assert weights.all()
        with assert_rejected(policy, ValueError, "unknown arm 'olt'"):
            policy.update("olt", 1, CONTEXT)
        with assert_rejected(policy, ValueError, "unknown arm '7' in row 1"):
            policy.update_many(["old", "7"], [1, 1], PROBE_CONTEXTS)
        with assert_rejected(policy, ValueError, "reward is NaN"):
            policy.update("old", np.nan, CONTEXT)
        assert record_behavior(policy) == expected


@for_expiring_policies
def test_batch_with_expired_arm_learns_its_other_rows(entry):
    policy = create_trained_policy(entry)
    replace_arms(entry, policy, range(12))
    reference = copy.deepcopy(policy)
    policy.update_many([0, "b"], [0, 1], PROBE_CONTEXTS)
    reference.update_many(["b"], [1], PROBE_CONTEXTS[1:])
    assert record_behavior(policy) == record_behavior(reference)


@for_expiring_policies
def test_expiry_is_atomic_and_keeps_the_other_arms(entry):
    policy = create_trained_policy(entry)
    policy.remove_arm("a")  # so that the expiry renumbers the active arms
    replace_arms(entry, policy, range(2 * RETAINED_COUNT - 1))
    add_arm(entry, policy, "last")
    before, reference = predict_probe(policy), copy.deepcopy(policy)
    assert_atomic(
        lambda policy: policy.remove_arm("last"),
        policy,
        lambda policy: (policy.n_slots, record_behavior(policy, 2)),
    )
    policy.remove_arm("last")
    assert (policy.arms, policy.n_slots) == (["b", "c"], 2 + RETAINED_COUNT)
    np.testing.assert_allclose(predict_probe(policy), before[..., :2], atol=1e-12)
    for instance in (policy, reference):
        instance.add_arm(2 * RETAINED_COUNT - 2)  # which was retained
    np.testing.assert_allclose(
        predict_probe(policy), predict_probe(reference)[..., :3], atol=1e-12
    )
    add_arm(entry, policy, "a")  # which starts again as a new arm
    assert set(run_rounds(policy, 20)) <= set(policy.arms)


@for_expiring_policies
def test_state_stays_bounded_across_restarts(entry, tmp_path):
    policy, path = create_trained_policy(entry), tmp_path / "policy.bandit"
    for start in range(0, 300, 50):
        replace_arms(entry, policy, range(start, start + 50))
        policy.save(path)
        policy = bl.load(path)
        assert policy.n_slots <= len(ARMS) + 2 * RETAINED_COUNT
        # An expired arm's head goes at the next refit, and then all of them share one.
        added_count = policy._buffer.reward_count - policy._tuning.last_refit
        assert (
            policy._model.estimator.arm_count
            <= 2 + 3 + 2 * RETAINED_COUNT + added_count
        )
        policy.update(0, 1, CONTEXT)
    assert policy._buffer.reward_count == 330
