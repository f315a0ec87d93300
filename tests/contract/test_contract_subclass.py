"""User-defined policies that supply only the hooks in their base classes' docstrings."""

import functools
import operator
import pickle
from typing import NamedTuple

import numba
import numpy as np
import pytest

import bandit_lib as bl
from bandit_lib.core.compilation import jit
from bandit_lib.core.transaction import PendingUpdate
from bandit_lib.policies.acquisition import UpperConfidenceBound
from bandit_lib.policies.stepwise import Steps, StepwisePolicy
from tests.catalogue import ARMS, Entry
from tests.contract.harness import (
    PROBE_CONTEXTS,
    assert_atomic,
    assert_predictions_close,
    assert_rejected,
    create_trained_policy,
    generate_log,
    record_behavior,
    run_rounds,
)


class RidgeModel(NamedTuple):
    """A `RewardModel`: one ridge regression per arm, with an intercept and penalty 1."""

    grams: np.ndarray
    moments: np.ndarray

    @classmethod
    def create_prior(cls, arm_count, size):
        return cls(
            np.tile(np.eye(size), (arm_count, 1, 1)), np.zeros((arm_count, size))
        )

    def predict(self, X, arms):
        Z = np.insert(X, 0, 1, axis=-1)
        solved = np.linalg.solve(self.grams[arms], Z[..., None])[..., 0]
        return np.vecdot(solved, self.moments[arms]), np.vecdot(solved, Z)

    def prepare_update(self, arm, reward, x, weight=1):
        if reward < 0:
            raise ValueError(f"RidgeModel needs a nonnegative reward, not {reward}")
        z = np.insert(x, 0, 1)
        writes = (
            functools.partial(operator.iadd, self.grams[arm], weight * np.outer(z, z)),
            functools.partial(operator.iadd, self.moments[arm], weight * reward * z),
        )
        return PendingUpdate(self, writes)

    def with_batch(self, arms, rewards, X, weights):
        model = RidgeModel(self.grams.copy(), self.moments.copy())
        for row in zip(arms, rewards, X, weights, strict=True):
            model = model.prepare_update(*row).apply()
        return model


class CustomPolicy(bl.Policy):
    def _create_model(self, feature_count):
        return RidgeModel.create_prior(self.n_slots, feature_count + 1)

    def _get_acquisition(self):
        return UpperConfidenceBound(1.0)

    def _add_arm(self, features):
        if self._model is not None:
            prior = RidgeModel.create_prior(1, self._model.moments.shape[1])
            pairs = zip(self._model, prior, strict=True)
            self._model = RidgeModel(*map(np.concatenate, pairs))


ENTRY = Entry(CustomPolicy, contextual=True)


def test_subclass_matches_linucb():
    policy, reference = CustomPolicy(ARMS), bl.LinUCB(ARMS, ridge=1, bonus=1)
    arms, rewards, X = generate_log(40)
    for instance in (policy, reference):
        instance.update_many(arms, rewards, X, weights=np.linspace(0, 3, 40))
        instance.add_arm("d")
        instance.update("d", 1, X[0])
        instance.remove_arm("b")
    assert_predictions_close(policy, reference)
    for options in ({}, {"spread": True}, {"allowed": ["a", "c"]}):
        assert policy.select_many(X, **options) == reference.select_many(X, **options)
    assert policy.decide(X[1]) == reference.decide(X[1])
    assert run_rounds(policy, 30) == run_rounds(reference, 30)


def test_subclass_can_be_pickled():
    policy = create_trained_policy(ENTRY)
    assert record_behavior(pickle.loads(pickle.dumps(policy))) == record_behavior(
        policy
    )


@pytest.mark.parametrize("rounds", [0, 30])
def test_model_error_does_not_modify_subclass_state(rounds):
    policy = create_trained_policy(ENTRY, rounds=rounds)
    with assert_rejected(policy, ValueError, "nonnegative"):
        policy.update("a", -1, {"u": 0, "v": 1} if rounds == 0 else [0, 1])
    with assert_rejected(policy, ValueError, "nonnegative"):
        policy.update_many(["a", "b"], [1, -1], PROBE_CONTEXTS)


@pytest.mark.parametrize(
    "call",
    [
        lambda policy: policy.update("a", 1, PROBE_CONTEXTS[0]),
        lambda policy: policy.update_many(*generate_log(3)),
        lambda policy: policy.add_arm("d"),
    ],
    ids=["update", "update_many", "add_arm"],
)
@pytest.mark.parametrize("rounds", [0, 30])
def test_keyboard_interrupt_leaves_subclass_mutations_atomic(call, rounds):
    assert_atomic(call, create_trained_policy(ENTRY, rounds=rounds), record_behavior)


class GreedyState(NamedTuple):
    sums: np.ndarray
    counts: np.ndarray


@pytest.mark.parametrize("compile_step", [numba.njit, jit], ids=["numba", "library"])
def test_compiled_steps_of_a_subclass_may_allocate_arrays(compile_step):
    def compute_scores(state, rng, out):
        for arm, score in enumerate((state.sums + 1) / (state.counts + 1)):
            out[arm] = score

    def update_state(state, arm, reward):
        state.sums[arm] += np.full(2, reward).mean()
        state.counts[arm] += 1

    class Greedy(StepwisePolicy):
        steps = Steps(compile_step(compute_scores), compile_step(update_state))

    policy = Greedy(ARMS, seed=0)
    policy.state = GreedyState(np.zeros(3), np.zeros(3))
    policy.update("a", 0.5)
    policy.update_many(["b", "c"], [1, 0])
    assert policy.select() == "b"
    assert policy.select_top_k(3) == ["b", "a", "c"]
