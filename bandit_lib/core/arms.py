"""The mapping between users' arm names and the integer indices that models use."""

import hashlib
import operator
import reprlib
from collections import Counter
from collections.abc import Hashable, Iterable, Set
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from bandit_lib.core.labels import is_frame
from bandit_lib.core.limits import MAX_ARMS
from bandit_lib.core.types import Arm, ArmsLike, Data, IntArray
from bandit_lib.core.validation import check_integer

EXPIRED = -1
"""The index of an expired arm, whose state was discarded."""


def to_list(values: Data, name: str) -> list[Any]:
    """Return the items of a collection or of a one-column table, as Python values."""
    if is_frame(values) or getattr(values, "shape", ())[1:] == (1,):
        if values.shape[1] != 1:
            raise ValueError(f"{name} is a data frame of several columns; pass one")
        values = np.asarray(values)[:, 0]
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a list of arms, such as [{values!r}]")
    for method in ("tolist", "to_list"):  # NumPy's and pandas' name, and Polars'
        if hasattr(values, method):
            return list(getattr(values, method)())
    return list(values)


@dataclass(frozen=True, eq=False)
class ArmRegistry:
    """Every arm that an agent has had.

    A removed arm keeps its index, so that its late rewards still count, until it expires.
    Then only a hash of its name remains, to distinguish it from an unknown arm.
    """

    names: tuple[Arm, ...]
    active_indices: IntArray
    removal_order: IntArray = field(default_factory=lambda: np.empty(0, np.int64))
    expired: IntArray = field(default_factory=lambda: np.empty(0, np.int64))

    @classmethod
    def from_names(cls, arms: ArmsLike) -> Self:
        """Validate a collection of names, or a count that stands for 0…N-1."""
        if isinstance(arms, Integral):
            _check_arm_count(check_integer(arms, "the number of arms"))
            return cls(tuple(range(arms)), np.arange(int(arms)))
        _check_arm_count(operator.length_hint(arms))
        names = to_list(arms, "arms")
        if isinstance(arms, Set) and not hasattr(arms, "mapping"):
            # A set's order changes between processes, and seeded runs must not.
            names.sort(key=lambda name: (type(name).__name__, name))
        if not names:
            raise ValueError("arms is empty; a policy needs at least one arm")
        _check_arm_count(len(names))
        for name in names:
            _check_arm_name(name)
        name, count = Counter(names).most_common(1)[0]
        if count > 1:
            raise ValueError(f"arm {name!r} is listed {count} times")
        return cls(tuple(names), np.arange(len(names)))

    @cached_property
    def indices(self) -> dict[Arm, int]:
        """The index of every name, removed arms included."""
        return {name: index for index, name in enumerate(self.names)}

    @cached_property
    def active(self) -> dict[Arm, int]:
        """The index of each arm that can be played, in order."""
        return {self.names[index]: index for index in self.active_indices.tolist()}

    @cached_property
    def removed(self) -> frozenset[Arm]:
        """The names of the removed arms."""
        return frozenset(self.indices.keys() - self.active.keys())

    def get_index(self, arm: Arm, location: str = "") -> int:
        """Return the index of an active or removed arm."""
        try:
            return self.indices[arm]
        except KeyError:
            known = reprlib.repr(list(self.active))
            raise ValueError(
                f"unknown arm {arm!r}{location}; the arms are {known}"
            ) from None
        except TypeError:
            raise TypeError(f"{arm!r}{location} is not the name of one arm") from None

    def get_logged_index(self, arm: Arm, location: str = "") -> int:
        """Return `get_index`, or `EXPIRED` for an arm that has expired."""
        try:
            return self.indices[arm]
        except KeyError, TypeError:
            if isinstance(arm, Hashable) and _hash_name(arm) in self.expired:
                return EXPIRED
        return self.get_index(arm, location)

    def get_indices(self, arms: Data) -> IntArray:
        """Return `get_logged_index` for each row of a log."""
        names = to_list(arms, "arms")
        try:
            return np.fromiter(
                map(self.indices.__getitem__, names), np.int64, len(names)
            )
        except KeyError, TypeError:
            # Polars returns a tuple as a list.
            rows = enumerate(tuple(n) if isinstance(n, list) else n for n in names)
            return np.array(
                [self.get_logged_index(n, f" in row {row}") for row, n in rows]
            )

    def with_arm(self, arm: Arm) -> Self:
        """Return the registry with ``arm`` active. A removed arm regains its index."""
        _check_arm_name(arm)
        if arm in self.active:
            raise ValueError(f"arm {arm!r} is already active")
        names = self.names if arm in self.indices else (*self.names, arm)
        _check_arm_count(len(names))
        index = self.indices.get(arm, len(self.names))
        active = np.sort(np.append(self.active_indices, index))
        order = self.removal_order
        return type(self)(names, active, order[order != index], self.expired)

    def without_arm(self, arm: Arm) -> Self:
        """Return the registry with ``arm`` removed."""
        index = self.get_index(arm)
        if arm not in self.active:
            raise ValueError(f"arm {arm!r} was already removed")
        if len(self.active) == 1:
            raise ValueError(f"arm {arm!r} is the last one; add another arm first")
        active, order = self.active_indices, np.append(self.removal_order, index)
        return type(self)(self.names, active[active != index], order, self.expired)

    def expire_arms(self, retained_count: int) -> tuple[Self, IntArray]:
        """Drop all but the latest removed arms. Also return the indices that remain."""
        dropped, retained = np.split(self.removal_order, [-retained_count])
        kept = np.union1d(self.active_indices, retained)
        hashes = [_hash_name(self.names[index]) for index in dropped]
        names = tuple(self.names[i] for i in kept)
        expired = np.append(self.expired, hashes)
        indices = kept.searchsorted(self.active_indices), kept.searchsorted(retained)
        return type(self)(names, *indices, expired[-MAX_ARMS:]), kept


def _hash_name(name: Arm) -> int:
    """Return a hash that is the same in every process, and for NumPy's scalars."""
    if isinstance(name, tuple):
        name = tuple(map(_hash_name, name))
    elif isinstance(name, Real):
        name = int(name) if name % 1 == 0 else float(name)  # type: ignore[call-overload]
    elif isinstance(name, str):
        name = "".join(name)  # not a subclass
    digest = hashlib.blake2b(ascii(name).encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def _check_arm_name(name: Any) -> None:
    try:
        hash(name)
    except TypeError:
        raise TypeError(f"an arm's name must be hashable; {name!r} is not") from None
    if name != name:
        raise ValueError("an arm's name cannot be NaN")


def _check_arm_count(arm_count: int) -> None:
    if arm_count > MAX_ARMS:
        raise ValueError(
            f"{arm_count:,} arms are more than the limit of {MAX_ARMS:,}; shortlist the "
            "candidates first, or group them into fewer arms"
        )
