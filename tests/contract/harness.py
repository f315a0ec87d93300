"""Helpers that run any policy and compare the behavior of two policies."""

import contextlib
import copy
import itertools
import pickle
import sys

import numpy as np
import pytest

import bandit_lib as bl
from tests.catalogue import ARMS, LEARNERS, POLICIES

PROBE_CONTEXTS = np.array([[0.3, -0.4], [-0.8, 0.1]])


def parametrize_entries(predicate=lambda entry: True, entries=POLICIES):
    """Parametrize a test with the ``entries`` that satisfy ``predicate``."""
    entries = {name: entry for name, entry in entries.items() if predicate(entry)}
    return pytest.mark.parametrize("entry", entries.values(), ids=entries)


for_all_policies = parametrize_entries()
for_all_learners = parametrize_entries(entries=LEARNERS)
for_contextual_policies = parametrize_entries(lambda entry: entry.contextual)
for_log_accepting_policies = parametrize_entries(
    lambda entry: "logs" not in entry.unsupported
)


def run_rounds(policy, rounds, seed=0, convert_context=lambda x: x):
    """Return the arms chosen in a Bernoulli bandit whose means rise with the arm index."""
    rng, choices = np.random.default_rng(seed), []
    for _ in range(rounds):
        x, noise = rng.uniform(-1, 1, 2), rng.random()
        arm = policy.select(convert_context(x))
        mean = 0.2 + 0.6 * policy.arms.index(arm) / len(policy.arms) + 0.15 * x[0]
        policy.update(arm, float(noise < mean), convert_context(x))
        choices.append(arm)
    return choices


def create_trained_policy(
    entry, arms=ARMS, rounds=30, convert_context=lambda x: x, **options
):
    policy = entry.create(arms, seed=1, **options)
    run_rounds(policy, rounds, convert_context=convert_context)
    return policy


def to_named_context(x):
    return {"age": x[0], "spend": x[1]}


def generate_log(row_count, seed=0):
    """Return arms, binary rewards and contexts, all drawn uniformly."""
    rng = np.random.default_rng(seed)
    arms = [ARMS[index] for index in rng.integers(3, size=row_count)]
    rewards = 1.0 * rng.integers(2, size=row_count)
    return arms, rewards, rng.uniform(-1, 1, (row_count, 2))


def add_arm(entry, policy, arm):
    policy.add_arm(arm, [0.9] if entry.has_arm_features else None)


def clear_pending(policy):
    """Discard the decisions that await rewards, if ``policy`` counts them."""
    if isinstance(policy, bl.AutoKMTL):
        policy.clear_pending()


def predict_probe(policy):
    """Return the means and widths at ``PROBE_CONTEXTS``, with shape (2, contexts, arms)."""
    return np.array(policy.predict_many(PROBE_CONTEXTS))


def record_behavior(policy, rounds=8):
    """Return the observable state before and after ``rounds`` rounds. Mutates ``policy``."""
    initial = [policy.arms, policy.features, policy.explore]
    initial.append(predict_probe(policy).tobytes())
    policy.explore = max(policy.explore, 0.5)  # exposes the random state
    choices = run_rounds(policy, rounds, seed=99)
    return [*initial, choices, predict_probe(policy).tobytes()]


def assert_predictions_close(policy, other):
    np.testing.assert_allclose(
        predict_probe(policy), predict_probe(other), rtol=1e-7, atol=1e-8
    )


@contextlib.contextmanager
def assert_rejected(policy, error, match):
    """Assert that the block raises ``error`` with ``match`` and does not modify ``policy``."""
    before = copy.deepcopy(policy)
    with pytest.raises(error, match=match):
        yield
    assert record_behavior(copy.deepcopy(policy)) == record_behavior(before)


def create_copies(agent, directory):
    """Return copies of ``agent`` made by ``save``, ``pickle``, ``deepcopy`` and ``copy``."""
    agent.save(directory / "agent.bandit")
    return [
        bl.load(directory / "agent.bandit"),
        pickle.loads(pickle.dumps(agent)),
        copy.deepcopy(agent),
        copy.copy(agent),
    ]


def _run_with_interrupt(call, agent, interrupt_index):
    """Raise KeyboardInterrupt at the library's trace event ``interrupt_index``.

    Return the number of trace events.
    """
    counter = itertools.count()

    def trace_event(frame, event, _):
        if not frame.f_globals.get("__name__", "").startswith("bandit_lib"):
            return None
        if event != "exception" and next(counter) == interrupt_index:
            raise KeyboardInterrupt
        return trace_event

    previous = sys.gettrace()
    sys.settrace(trace_event)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            call(agent)
    finally:
        sys.settrace(previous)
    return next(counter)


def assert_atomic(call, initial, observe):
    """Assert that an interrupted ``call`` takes effect on ``initial`` fully or not at all.

    The interrupts are at 25 evenly spaced trace events and at each of the last 20.
    """
    call(completed := copy.deepcopy(initial))
    outcomes, seen = [observe(copy.deepcopy(initial)), observe(completed)], set()
    total = _run_with_interrupt(call, copy.deepcopy(initial), None)
    for event_index in {*range(0, total, total // 25 + 1), *range(total)[-20:]}:
        _run_with_interrupt(call, agent := copy.deepcopy(initial), event_index)
        outcome = observe(agent)
        assert outcome in outcomes, f"interrupted at event {event_index} of {total}"
        seen |= {index for index in (0, 1) if outcome == outcomes[index]}
    assert seen == {0, 1}
