"""Adding and removing arms, and restricting them with ``allowed``."""

import copy
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl

from tests.catalogue import ARMS
from tests.contract.harness import (
    PROBE_CONTEXTS,
    add_arm,
    assert_predictions_close,
    assert_rejected,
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

for_extensible_policies = parametrize_entries(
    lambda entry: "add_arm" not in entry.unsupported
)


@for_all_policies
def test_allowed_restricts_selection_and_preserves_predictions(entry):
    policy = create_trained_policy(entry, rounds=60)
    before = predict_probe(policy)
    for arm in ARMS:
        other_arms = [other for other in ARMS if other != arm]
        assert {
            policy.select(x, allowed=other_arms) for x in generate_log(10)[2]
        } <= set(other_arms)
        assert policy.decide(PROBE_CONTEXTS[0], allowed=[arm]) == (arm, 1.0)
    assert np.array_equal(predict_probe(policy), before)


@for_all_policies
def test_allowed_accepts_collections_and_masks(entry):
    policy = create_trained_policy(entry, explore=1)
    flags = {"c": False, "a": True, "b": True}
    for allowed in (
        {"a", "b"},
        ("b", "a", "b"),
        np.array(["a", "b"]),
        pl.Series(["a", "b"]),
        [True, True, False],
        pd.Series([True, True, False]),
        pd.Series(flags),
        flags,
    ):
        assert policy.decide(PROBE_CONTEXTS[0], allowed=allowed)[1] == 0.5
        probabilities = policy.probabilities(PROBE_CONTEXTS, allowed=allowed)
        assert probabilities.tolist() == [[0.5, 0.5, 0]] * 2
    assert policy.select_many(PROBE_CONTEXTS, allowed=iter(["b"])) == ["b", "b"]


@for_all_policies
def test_select_many_accepts_allowed_per_row(entry):
    policy = create_trained_policy(entry)
    X = generate_log(4)[2]
    expected = ["c", "a", "c", "b"]
    flags = {
        arm: [arm == expected_arm for expected_arm in expected] for arm in ARMS[::-1]
    }
    for allowed in (
        [[arm] for arm in expected],
        pl.Series([[arm] for arm in expected]),
        np.array(expected)[:, None] == ARMS,
        pd.DataFrame(flags),
        pl.DataFrame(flags),
    ):
        assert policy.select_many(X, allowed=allowed) == expected
        if "spread" not in entry.unsupported:
            assert policy.select_many(X, allowed=allowed, spread=True) == expected


@for_all_policies
def test_invalid_allowed_is_rejected(entry):
    policy = create_trained_policy(entry)
    for allowed, error, message in [
        ([], ValueError, "allowed is empty"),
        ([False] * 3, ValueError, "allowed is empty"),
        ([True] * 2, ValueError, "mask of 2 for 3 arms"),
        (["a", "z"], ValueError, "unknown arm 'z' in allowed"),
        ("a", TypeError, r"such as \['a'\]"),
    ]:
        with assert_rejected(policy, error, message):
            policy.select(PROBE_CONTEXTS[0], allowed=allowed)
    with assert_rejected(policy, ValueError, "row 1: allowed is empty"):
        policy.select_many(PROBE_CONTEXTS, allowed=[["a"], []])
    with assert_rejected(policy, ValueError, "1 lists for 2 rows"):
        policy.select_many(PROBE_CONTEXTS, allowed=[["a"]])


@for_all_policies
def test_removed_arm_is_not_selected_and_can_be_restored(entry):
    policy = create_trained_policy(entry, explore=0.5)
    before = predict_probe(policy)
    policy.remove_arm("b")
    assert policy.arms == ["a", "c"]
    np.testing.assert_allclose(predict_probe(policy), before[..., [0, 2]], atol=1e-12)
    assert set(run_rounds(copy.deepcopy(policy), 30)) == {"a", "c"}
    assert set(policy.select_many(generate_log(30)[2])) == {"a", "c"}
    with assert_rejected(policy, ValueError, "'b', which was removed"):
        policy.select(PROBE_CONTEXTS[0], allowed=["b"])
    policy.add_arm("b")
    assert np.array_equal(predict_probe(policy), before)


@for_log_accepting_policies
def test_delayed_reward_updates_removed_arm(entry):
    policy, reference = create_trained_policy(entry), create_trained_policy(entry)
    policy.remove_arm("b")
    for instance in (policy, reference):
        instance.update("b", 1, PROBE_CONTEXTS[0])
        instance.update_many(["b", "a"], [0, 1], PROBE_CONTEXTS)
    policy.add_arm("b")
    assert_predictions_close(policy, reference)


@for_extensible_policies
def test_added_arm_is_explored_and_other_means_are_unchanged(entry):
    policy = create_trained_policy(entry)
    before = predict_probe(policy)
    policy.remove_arm("b")
    add_arm(entry, policy, "d")
    assert policy.arms == ["a", "c", "d"]
    np.testing.assert_allclose(
        predict_probe(policy)[0, :, :2], before[0][:, ::2], atol=1e-8
    )
    choices = run_rounds(policy, 60)
    assert "d" in choices
    assert "b" not in choices


@for_extensible_policies
def test_add_arm_works_before_first_update(entry):
    policy = entry.create(ARMS, seed=0)
    add_arm(entry, policy, "d")
    assert "d" in run_rounds(policy, 40)


@parametrize_entries(lambda entry: entry.has_arm_features)
def test_added_arm_is_predicted_from_arms_with_similar_features(entry):
    policy, (arms, _, X) = entry.create(ARMS, seed=0), generate_log(90)
    policy.update_many(arms, [ARMS.index(arm) / 2 for arm in arms], X)
    with assert_rejected(policy, ValueError, "features"):
        policy.add_arm("no features")
    policy.add_arm("like a", [0.02])
    policy.add_arm("like c", [0.98])
    np.testing.assert_allclose(
        policy.predict(PROBE_CONTEXTS[0]).mean[3:], [0, 1], atol=0.25
    )


@for_all_policies
def test_invalid_add_arm_and_remove_arm_are_rejected(entry):
    policy = create_trained_policy(entry)
    with assert_rejected(policy, ValueError, "'a' is already active"):
        policy.add_arm("a")
    with assert_rejected(policy, ValueError, "unknown arm 'z'"):
        policy.remove_arm("z")
    if "add_arm" in entry.unsupported:
        with assert_rejected(policy, ValueError, "new arm"):
            policy.add_arm("d")
    policy.remove_arm("a")
    with assert_rejected(policy, ValueError, "already removed"):
        policy.remove_arm("a")
    policy.remove_arm("b")
    with assert_rejected(policy, ValueError, "the last one"):
        policy.remove_arm("c")


@for_all_policies
def test_select_many_does_not_modify_model(entry):
    policy = create_trained_policy(entry)
    original = copy.deepcopy(policy)
    assert policy.select_many(np.empty((0, 2))) == []
    assert len(policy.select_many(generate_log(1100)[2])) == 1100
    if "spread" in entry.unsupported:
        with assert_rejected(policy, ValueError, "spread"):
            policy.select_many(PROBE_CONTEXTS, spread=True)
    else:
        assert len(policy.select_many(generate_log(9)[2], spread=True)) == 9
    clear_pending(policy)
    clear_pending(original)
    policy.reseed(0)
    original.reseed(0)
    assert record_behavior(policy) == record_behavior(original)


@parametrize_entries(lambda entry: "spread" not in entry.unsupported)
def test_spread_distributes_batch_over_arms(entry):
    policy = entry.create(ARMS, seed=0)
    arms, rewards = ["a", "b"] * 8 + ["c"] * 2, [0, 0, 1, 1] * 4 + [0, 1]
    policy.update_many(arms, rewards, PROBE_CONTEXTS[[0] * len(arms)])
    counts = Counter(policy.select_many(PROBE_CONTEXTS[[0] * 200], spread=True))
    assert counts.keys() == set(ARMS)
    assert max(counts.values()) <= 170
