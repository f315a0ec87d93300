"""Decisions go on while another thread is paused inside an update or a save."""

import contextlib
import copy
import os
import threading
from concurrent import futures

import numpy as np
import pytest

import bandit_lib as bl
from bandit_lib.policies import stepwise
from bandit_lib.policies.base import BLOCK_SIZE
from tests.catalogue import ARMS, POLICIES
from tests.contract.harness import (
    PROBE_CONTEXTS,
    create_trained_policy,
    for_all_policies,
    generate_log,
    parametrize_entries,
    predict_probe,
    record_behavior,
)

TIMEOUT = 120
"""In seconds. Only a deadlock reaches it."""


class Breakpoint:
    """Pauses a background call after the first return of a function from `wrap`."""

    def __init__(self, thread_pool):
        self.thread_pool = thread_pool
        self.is_reached, self.is_released = threading.Event(), threading.Event()

    def wrap(self, function):
        def pause_after_call(*arguments):
            result = function(*arguments)
            self.is_reached.set()
            self.is_released.wait()
            return result

        return pause_after_call

    @contextlib.contextmanager
    def pause_call(self, function, *arguments):
        future = self.thread_pool.submit(function, *arguments)
        try:
            assert self.is_reached.wait(TIMEOUT), (
                "the call did not reach the breakpoint"
            )
            yield
        finally:
            self.is_released.set()
            future.result(TIMEOUT)


@pytest.fixture
def pause(thread_pool):
    return Breakpoint(thread_pool)


def make_decisions(policy):
    singles = [policy.select(x) for x in generate_log(10)[2]]
    batch = policy.select_many(PROBE_CONTEXTS)
    return (
        singles,
        batch,
        policy.decide(PROBE_CONTEXTS[0]),
        predict_probe(policy).tolist(),
    )


def assert_serves_during_call(policy, pause, call, expected_predictions):
    """Assert that decisions see the old state, and that no draw or update is lost."""
    reference = copy.deepcopy(policy)
    expected = make_decisions(reference)
    with pause.pause_call(call, policy):
        assert (
            pause.thread_pool.submit(make_decisions, policy).result(TIMEOUT) == expected
        )
    assert policy._random_state == reference._random_state
    np.testing.assert_array_equal(predict_probe(policy), expected_predictions)


def predict_after_call(policy, call):
    call(clone := copy.deepcopy(policy))
    assert not np.array_equal(predict_probe(clone), predict_probe(policy))
    return predict_probe(clone)


@pytest.mark.parametrize(
    ("hook", "call"),
    [
        ("_update", lambda policy: policy.update("a", 1, PROBE_CONTEXTS[0])),
        ("_update_many", lambda policy: policy.update_many(*generate_log(100))),
    ],
    ids=["update", "update_many"],
)
@parametrize_entries(lambda entry: entry.contextual and "logs" not in entry.unsupported)
def test_select_returns_during_update(entry, hook, call, pause, monkeypatch):
    policy = create_trained_policy(entry, explore=0.5)
    expected = predict_after_call(policy, call)
    monkeypatch.setattr(type(policy), hook, pause.wrap(getattr(type(policy), hook)))
    assert_serves_during_call(policy, pause, call, expected)


@parametrize_entries(lambda entry: not entry.contextual)
def test_select_returns_during_compiled_loop_of_large_batch(entry, pause, monkeypatch):
    policy = create_trained_policy(entry, explore=0.5)
    log = generate_log(2 * BLOCK_SIZE + 9)

    def update_in_small_batches(policy):
        for start in range(0, len(log[0]), 100):
            policy.update_many(*(column[start : start + 100] for column in log))

    expected = predict_after_call(policy, update_in_small_batches)
    bind = stepwise.bind_compiled
    monkeypatch.setattr(
        stepwise, "bind_compiled", lambda *args: pause.wrap(bind(*args))
    )
    assert_serves_during_call(policy, pause, lambda p: p.update_many(*log), expected)


@for_all_policies
def test_select_returns_during_save(entry, pause, monkeypatch, tmp_path):
    policy, path = create_trained_policy(entry, explore=0.5), tmp_path / "policy.bandit"
    original = copy.deepcopy(policy)
    monkeypatch.setattr(os, "fsync", pause.wrap(os.fsync))
    assert_serves_during_call(
        policy, pause, lambda p: p.save(path), predict_probe(policy)
    )
    assert record_behavior(bl.load(path)) == record_behavior(original)


def test_decisions_during_update_stay_pending(pause, monkeypatch):
    policy, x = bl.AutoKMTL(ARMS, seed=0), PROBE_CONTEXTS[0]
    policy.select(x, allowed=["a"])
    monkeypatch.setattr(bl.AutoKMTL, "_update", pause.wrap(bl.AutoKMTL._update))
    with pause.pause_call(policy.update, "a", 1, x):
        policy.select_many([x] * 3, allowed=[["a"], ["b"], ["b"]])
    assert policy._pending.tolist() == [1, 2, 0]


@pytest.mark.parametrize("name", ["LinUCB", "KMTLUCB-independent"])
def test_bonus_assigned_during_update_is_not_lost(name, pause, monkeypatch):
    policy = create_trained_policy(POLICIES[name])
    monkeypatch.setattr(type(policy), "_update", pause.wrap(type(policy)._update))
    with pause.pause_call(policy.update, "a", 1, PROBE_CONTEXTS[0]):
        assignment = pause.thread_pool.submit(setattr, policy, "bonus", 7)
        futures.wait([assignment], timeout=0.1)  # it may wait for the update
    assignment.result(TIMEOUT)
    with pytest.raises(ValueError, match="bonus must be at least 0"):
        policy.bonus = -1
    assert policy.bonus == 7


def test_hook_of_select_may_assign_bonus_during_update(pause, monkeypatch):
    class DecayingLinUCB(bl.LinUCB):
        def _record_decision(self, arm, X, arms):
            self.bonus /= 2

    policy, x = DecayingLinUCB(ARMS, bonus=8), PROBE_CONTEXTS[0]
    policy.select(x)
    monkeypatch.setattr(bl.LinUCB, "_update", pause.wrap(bl.LinUCB._update))
    with pause.pause_call(policy.update, "a", 1, x):
        pause.thread_pool.submit(policy.select, x).result(TIMEOUT)
        policy.label = "added during the update"
    assert (policy.bonus, policy.label) == (2, "added during the update")
