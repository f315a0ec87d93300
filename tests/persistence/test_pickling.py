"""Pickles hold the versioned state, and whatever else the user has added."""

import copy
import pickle
import pickletools
from dataclasses import make_dataclass

import pytest

import bandit_lib as bl
from bandit_lib.persistence import declaration, pickling
from bandit_lib.persistence.declaration import get_fields, serializable
from bandit_lib.persistence.records import convert_to_record
from tests.catalogue import ARMS, LEARNERS, POLICIES, train_learner
from tests.contract.harness import (
    create_trained_policy,
    parametrize_entries,
    record_behavior,
    run_rounds,
)
from tests.persistence.user_classes import LoggingLinUCB, compute_quadratic_kernel


def copy_by_pickle(value):
    return pickle.loads(pickle.dumps(value))


for_both_copiers = pytest.mark.parametrize("clone", [copy_by_pickle, copy.deepcopy])


@parametrize_entries(entries=POLICIES | LEARNERS)
def test_state_is_declared_and_pickle_names_no_movable_class(entry):
    if entry in LEARNERS.values():
        trained = train_learner(entry.create(ARMS), tasks=2)
    else:
        trained = create_trained_policy(entry, rounds=5)
    for agent in (entry.create(ARMS), trained):
        record = convert_to_record(agent)
        assert (record.fields.keys(), record.attributes) == (
            get_fields(type(agent)).keys(),
            {},
        )
        strings = {str(arg) for _, arg, _ in pickletools.genops(pickle.dumps(agent))}
        assert {text for text in strings if text.startswith("bandit_lib")} <= {
            "bandit_lib.core.append_only",
            "bandit_lib.persistence.pickling",
            "bandit_lib.persistence.records",
        }


@for_both_copiers
def test_subclass_keeps_its_attributes_and_state_hook(clone):
    policy = LoggingLinUCB(3)
    run_rounds(policy, 5)
    policy.bound_method = policy.select
    restored = clone(policy)
    assert type(restored) is LoggingLinUCB
    assert restored.history == policy.history and restored.history is not policy.history
    assert restored.callback is None
    assert restored.bound_method.__self__ is restored
    assert record_behavior(restored) == record_behavior(policy)


@for_both_copiers
def test_hashable_names_and_functions_are_kept(clone):
    arms, kernel = [frozenset("a"), len, bl.RBF(1)], compute_quadratic_kernel
    policy = bl.KMTLUCB(arms, kernel=kernel, similarity=0.5, ridge=1, bonus=1, seed=0)
    run_rounds(policy, 5)
    assert record_behavior(clone(policy)) == record_behavior(policy)


def test_names_compared_by_identity_match_their_container():
    arms = [object(), object()]
    restored_arms, policy = copy_by_pickle((arms, bl.UCB(arms)))
    assert policy.arms == restored_arms


@pytest.mark.parametrize("seed", [None, 0])
def test_only_seeded_agents_repeat_their_draws(seed):
    data = pickle.dumps(bl.Thompson(50, seed=seed))
    first, second = (pickle.loads(data).select_many(20) for _ in range(2))
    assert (first == second) == (seed is not None)


def test_newer_pickle_is_rejected(monkeypatch):
    monkeypatch.setattr(pickling, "VERSION", 99)
    with pytest.raises(ValueError, match=r"version 99, newer.*upgrade"):
        copy_by_pickle(bl.UCB(2))


def test_decorator_in_notebook_does_not_replace_library_class():
    serializable("policy.ucb")(type("UCB", (bl.UCB,), {"__module__": "__main__"}))
    assert type(copy_by_pickle(bl.UCB(2))) is bl.UCB


def test_duplicate_tag_is_rejected():
    with pytest.raises(ValueError, match="already belongs"):
        serializable("policy.ucb")(
            type("Other", (bl.UCB,), {"__module__": "bandit_lib.x"})
        )


def test_new_kernel_is_saved_and_survives_renaming(tmp_path):
    def declare_kernel(attribute, **options):
        namespace = {"__call__": lambda self, X, Y: getattr(self, attribute) + X @ Y.T}
        cls = make_dataclass(
            "New", [(attribute, float)], namespace=namespace, module="bandit_lib.x"
        )
        return serializable("kernel.new", offset=">=0", **options)(cls)

    old = declare_kernel("offset")
    try:
        policy = bl.KMTLUCB(
            2, kernel=old(2.0), similarity=0.5, ridge=1, bonus=1, seed=0
        )
        run_rounds(policy, 5)
        policy.save(tmp_path / "policy.bandit")
        renamed = declare_kernel("intercept", keys={"intercept": "offset"})
        restored = bl.load(tmp_path / "policy.bandit")
    finally:
        del declaration._CLASSES["kernel.new"]
    assert restored._kernel == renamed(intercept=2.0)
    assert record_behavior(restored) == record_behavior(policy)
