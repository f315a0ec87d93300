"""What policies and learners share: arms, a random state, copying and saving."""

import copy
import math
import os
import reprlib
import threading
import weakref
from typing import Any, ClassVar, Self

import numpy as np

from bandit_lib.core.arms import ArmRegistry
from bandit_lib.core.random_state import create_random_state
from bandit_lib.core.transaction import Transactional, transactional
from bandit_lib.core.types import Arm, ArmsLike, Data, IntArray, Seed
from bandit_lib.core.validation import check_scalar
from bandit_lib.persistence.declaration import Sizes, require, serializable
lazy from bandit_lib.persistence import archive, pickling

_AGENTS: weakref.WeakValueDictionary[int, Agent] = weakref.WeakValueDictionary()


def _reset_agents_after_fork() -> None:
    """Replace locks that other threads held, and the random state of unseeded agents."""
    for agent in _AGENTS.values():
        agent._set_state({})


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_agents_after_fork)


def _check_arms(arms: ArmRegistry, sizes: Sizes) -> None:
    ArmRegistry.from_names(arms.names)
    active = arms.active_indices
    require(len(active), "no arm is active")
    require((active[1:] > active[:-1]).all(), "active_indices must be increasing")
    indices = np.sort(np.concatenate([active, arms.removal_order]))
    is_partition = np.array_equal(indices, np.arange(sizes["arms"]))
    require(is_partition, "removal_order must list each inactive arm once")


# Declared here, because `bandit_lib.core` cannot import `bandit_lib.persistence`.
serializable(
    "arms",
    names="arms",
    active_indices="* range(arms)",
    removal_order="* range(arms)",
    expired="*",
    check=_check_arms,
)(ArmRegistry)


@serializable(random_state="1", explore=">=0 <=1")
class Agent(Transactional):
    """The base of `Policy` and `Learner`. See `bandit_lib.core.transaction`."""

    _arms: ArmRegistry
    _is_seeded: bool
    _explore: float
    _min_retained_arms: ClassVar[float] = math.inf
    """The removed arms whose state is kept, if the class supplies `_take_arms`."""
    _transient: ClassVar[tuple[str, ...]] = ("_lock", "_update_lock")
    """Attributes that are not saved, and that `_initialize_transient` sets."""

    def __init__(self, arms: ArmsLike, seed: Seed = None, explore: float = 0.0) -> None:
        self._arms = (
            arms if isinstance(arms, ArmRegistry) else ArmRegistry.from_names(arms)
        )
        self._random_state = create_random_state(seed)
        self._is_seeded = seed is not None
        self._explore = check_scalar(explore, "explore", 0, 1)
        self._initialize_transient()
        _AGENTS[id(self)] = self

    @property
    def arms(self) -> list[Arm]:
        """The names of the active arms."""
        return list(self._arms.active)

    @property
    def n_slots(self) -> int:
        """The number of arms so far, removed ones included."""
        return len(self._arms.names)

    @transactional
    def add_arm(self, arm: Arm, features: Data = None) -> None:
        """Add an arm, with its ``features`` if the other arms have them.

        Adding a removed arm again restores its state.

        ``arm`` is its name, which must be hashable.
        """
        arm_count = self.n_slots
        self._arms = self._arms.with_arm(arm)
        if self.n_slots > arm_count:
            self._add_arm(features)
        elif features is not None:
            self._check_arm_features(self._arms.get_index(arm), features)

    @transactional
    def remove_arm(self, arm: Arm) -> None:
        """Stop playing an arm. Its late rewards are still accepted.

        What it has learned is kept until many other arms have been removed after it.

        ``arm`` is its name.
        """
        self._arms = arms = self._arms.without_arm(arm)
        retained_count = max(len(arms.active_indices), self._min_retained_arms)
        if len(arms.removal_order) > 2 * retained_count:
            self._arms, kept = arms.expire_arms(int(retained_count))
            self._take_arms(kept)

    @transactional
    def reseed(self, seed: Seed) -> None:
        """Restart the random numbers from ``seed``, keeping what has been learned.

        ``None`` removes the seed, so that every copy draws independently.
        """
        self._random_state = create_random_state(seed)
        self._is_seeded = seed is not None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole state to a file that `bandit_lib.load` reads.

        The file is replaced atomically, so a crash leaves the old one intact.

        ``path`` is the file's name, as a string or a path object.
        """
        with self._update_lock:
            archive.save(self, path)

    def _add_arm(self, features: Data) -> None:
        """Extend the state to the newest arm. ``features`` is as the user passed it."""
        raise ValueError(f"{type(self).__name__} cannot take a new arm")

    def _take_arms(self, indices: IntArray) -> None:
        """Keep only the state of these arms, which are renumbered from 0."""
        raise NotImplementedError

    def _check_arm_features(self, arm: int, features: Data) -> None:
        """Raise ValueError if a removed arm is added again with other ``features``."""

    def _initialize_transient(self) -> None:
        """Set the attributes in ``_transient``, at construction and after loading."""
        self._lock, self._update_lock = threading.RLock(), threading.RLock()

    def _get_state(self) -> dict[str, Any]:
        excluded = {"_writes", *self._transient}
        return {
            key: value
            for key, value in vars(self).copy().items()
            if key not in excluded
        }

    def _set_state(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if not self._is_seeded:
            self._random_state = create_random_state(None)
        self._initialize_transient()
        _AGENTS[id(self)] = self

    def _copy_state(self, replacement: Self) -> dict[str, Any]:
        """Return a deep copy of the state, in which ``replacement`` stands for self."""
        with self._update_lock:
            memo = {id(self): replacement, id(self._arms): self._arms}
            return copy.deepcopy(self._get_state(), memo)

    def __getstate__(self) -> dict[str, Any]:
        # Pickle reads the arrays after the lock is released, so it gets copies.
        return self._copy_state(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Unpickled arrays may be read-only views of memory that joblib's workers share.
        names = state["_arms"].names  # may be compared by identity, so never copied
        self._set_state(copy.deepcopy(state, {id(self): self, id(names): names}))

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.reduce_agent(self)

    def __deepcopy__(self, memo: Any = None) -> Self:
        clone = object.__new__(type(self))
        if type(self).__getstate__ is Agent.__getstate__:
            clone._set_state(self._copy_state(clone))
        else:  # a subclass may omit attributes that cannot be copied
            memo = {id(self): clone, id(self._arms): self._arms}
            clone.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return clone

    __copy__ = __deepcopy__

    def __repr__(self) -> str:
        return f"{type(self).__name__}({reprlib.repr(self.arms)})"
