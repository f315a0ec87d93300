"""Copying, persistence, thread safety and atomicity under KeyboardInterrupt."""

import itertools
import pickle

import numpy as np
import pytest

import bandit_lib as bl
from bandit_lib.policies.base import BLOCK_SIZE
from tests.catalogue import ARMS
from tests.contract.harness import (
    PROBE_CONTEXTS,
    add_arm,
    assert_atomic,
    assert_predictions_close,
    create_copies,
    create_trained_policy,
    for_all_policies,
    for_log_accepting_policies,
    generate_log,
    parametrize_entries,
    predict_probe,
    record_behavior,
    to_named_context,
)


@pytest.mark.parametrize("rounds", [0, 40])
@for_all_policies
def test_copies_behave_identically(entry, rounds, tmp_path):
    policy = create_trained_policy(
        entry, ["a", ("b", 2), 3], rounds, to_named_context, explore=0.1
    )
    if "add_arm" not in entry.unsupported:
        add_arm(entry, policy, "d")
    policy.remove_arm("a")
    clones = create_copies(policy, tmp_path)
    expected = record_behavior(policy, 30)
    for clone in clones:
        assert type(clone) is type(policy)
        assert record_behavior(clone, 30) == expected


@for_all_policies
def test_unseeded_copies_draw_independently(entry, tmp_path):
    policy = create_trained_policy(entry, explore=1)
    policy.reseed(None)
    clones = [
        policy,
        *create_copies(policy, tmp_path),
        *create_copies(policy, tmp_path),
    ]
    choices = {tuple(clone.select_many(PROBE_CONTEXTS[[0] * 40])) for clone in clones}
    assert len(choices) == len(clones)


@for_all_policies
def test_copy_between_select_and_update_behaves_identically(entry, tmp_path):
    policy = create_trained_policy(entry)
    arm = policy.select(PROBE_CONTEXTS[0])
    clones = create_copies(policy, tmp_path)
    for instance in (policy, *clones):
        instance.update(arm, 1, PROBE_CONTEXTS[0])
    assert [record_behavior(clone) for clone in clones] == [record_behavior(policy)] * 4


@for_all_policies
def test_unpickling_from_read_only_buffers_gives_writable_state(entry):
    # joblib and Dask pass large arrays to their workers as read-only buffers.
    policy, buffers = create_trained_policy(entry), []
    data = pickle.dumps(policy, 5, buffer_callback=buffers.append)
    shared = [bytes(buffer.raw()) for buffer in buffers]
    snapshots = [bytearray(memory) for memory in shared]
    assert record_behavior(pickle.loads(data, buffers=shared)) == record_behavior(
        policy
    )
    assert shared == snapshots


@for_log_accepting_policies
def test_concurrent_updates_are_not_lost(entry, thread_pool, monkeypatch, tmp_path):
    # A refit's seed otherwise depends on how many decisions preceded it.
    for module in ("policies.auto_kmtl", "transfer.contextual.task"):
        monkeypatch.setattr(f"bandit_lib.{module}.draw_seed", lambda state: 0)
    shared, sequential = create_trained_policy(entry), create_trained_policy(entry)
    rows = list(zip(*generate_log(120), strict=True))
    order = []
    update = type(shared)._update

    if entry.is_discounted and not entry.contextual:
        rows = rows[:1] * len(rows)  # the order of compiled updates cannot be recorded

    def record_update(self, arm, reward, x):
        order.append((ARMS[arm], reward, x))
        update(self, arm, reward, x)

    def handle_request(index):
        shared.update(*rows[index])
        if index % 40 == 0:
            shared.save(tmp_path / "policy.bandit")
            assert np.isfinite(
                predict_probe(bl.load(tmp_path / "policy.bandit"))[0]
            ).all()
        with pytest.raises(ValueError, match="unknown arm"):
            shared.remove_arm("z")  # a failure must not undo a concurrent update
        return shared.select(rows[index][2])

    with monkeypatch.context() as patch:
        if entry.contextual:  # the result may depend on the update order
            patch.setattr(type(shared), "_update", record_update)
        assert set(thread_pool.map(handle_request, range(120))) <= set(ARMS)
    assert len(order or rows) == 120
    for row in order or rows:
        sequential.update(*row)
    assert_predictions_close(shared, sequential)


@parametrize_entries(lambda entry: "add_arm" not in entry.unsupported)
def test_arms_can_change_during_concurrent_selection(entry, thread_pool):
    policy = create_trained_policy(entry)

    def handle_request(index):
        if index % 8 == 0:
            add_arm(entry, policy, index)
            policy.remove_arm(index)
        return policy.select(PROBE_CONTEXTS[0]), *policy.select_many(PROBE_CONTEXTS)

    selected = itertools.chain(*thread_pool.map(handle_request, range(80)))
    assert set(selected) <= {*ARMS, *range(0, 80, 8)}
    assert (policy.arms, policy.n_slots) == (ARMS, 13)


@pytest.mark.parametrize("rounds", [0, 30, 31])
@for_all_policies
def test_keyboard_interrupt_leaves_mutations_atomic(entry, rounds):
    initial = create_trained_policy(entry, rounds=rounds)
    arm = initial.select(PROBE_CONTEXTS[0])
    calls = [lambda policy: policy.update(arm, 1, PROBE_CONTEXTS[0])]
    if rounds == 30 and "logs" not in entry.unsupported:
        calls.append(lambda policy: policy.update_many(*generate_log(3)))
    if rounds == 30 and "add_arm" not in entry.unsupported:
        calls.append(lambda policy: add_arm(entry, policy, "d"))
    for call in calls:
        assert_atomic(call, initial, lambda policy: record_behavior(policy, 2))


# Python ignores an interrupt that arrives while it closes a generator, with this warning.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@for_all_policies
def test_keyboard_interrupt_leaves_decisions_atomic(entry):
    initial, x = create_trained_policy(entry, explore=0.5), PROBE_CONTEXTS[0]
    calls = [
        lambda policy: policy.decide(x),
        lambda policy: policy.select_many(PROBE_CONTEXTS, allowed=[ARMS, ARMS[1:]]),
    ]
    if "slates" not in entry.unsupported:
        calls.append(lambda policy: policy.select_top_k(2, x))
        calls.append(lambda policy: policy.decide_top_k(2, x))
    for call in calls:
        assert_atomic(call, initial, observe_decision_state)


def observe_decision_state(policy):
    pending = getattr(policy, "_pending", np.empty(0))
    return (
        policy._random_state.item(),
        pending.tolist(),
        predict_probe(policy).tobytes(),
    )


@parametrize_entries(lambda entry: not entry.contextual)
def test_keyboard_interrupt_leaves_large_batch_atomic(entry):
    log = generate_log(2 * BLOCK_SIZE + 1)
    assert_atomic(
        lambda policy: policy.update_many(*log),
        create_trained_policy(entry),
        lambda policy: record_behavior(policy, 2),
    )


def test_keyboard_interrupt_leaves_clear_pending_atomic():
    policy = bl.AutoKMTL(ARMS, seed=0)
    policy.select_many(PROBE_CONTEXTS)
    assert_atomic(bl.AutoKMTL.clear_pending, policy, observe_decision_state)
