"""The one rule for changing an object: prepare, which may fail, and then commit.

A transaction runs a method on a shallow copy of its object. The method assigns attributes
freely, and never writes into an existing array or container: it passes such a write to
`Transactional._defer`. If the method returns, the writes and the assignments are
committed in a step that cannot fail or be interrupted.

The three decorators differ only in what they make other threads wait for.
"""

import functools
import operator
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, cast

from bandit_lib.core.types import RandomState

type Write = Callable[[], object]
"""A built-in or compiled call with bound arguments, so it runs no Python bytecode."""


class PendingUpdate[T](NamedTuple):
    """An object's next version, which is valid once ``writes`` have run."""

    result: T
    writes: tuple[Write, ...] = ()

    def apply(self) -> T:
        """Run the writes at once. Only for an object with no other references."""
        for write in self.writes:
            write()
        return self.result


class Transactional:
    """An object with a random state, which changes by transactions."""

    _lock: threading.RLock
    """Held by a decision and by a commit."""
    _update_lock: threading.RLock
    """Held, and taken first, by whatever changes or copies the learned state."""
    _random_state: RandomState
    _writes: list[Write] | None = None  # a list only on the copy that a method runs on

    def _defer(self, *writes: Write) -> None:
        """Add ``writes`` to the current transaction."""
        assert self._writes is not None, "the calling method must be transactional"
        self._writes += writes

    def _merge_changes(self, before: dict[str, Any], changes: dict[str, Any]) -> None:
        """Add to an update's ``changes`` what queries have changed since ``before``.

        Only a class whose queries and updates assign the same attribute needs this.
        """


def _prepare(owner: Transactional, attributes: dict[str, Any]) -> Any:
    """Return a working copy of ``owner`` that takes ``attributes`` as its dictionary."""
    working_copy = object.__new__(type(owner))
    working_copy.__dict__ = attributes
    attributes["_random_state"] = attributes["_random_state"].copy()
    attributes["_writes"] = []
    return working_copy


def _commit(owner: Transactional, attributes: dict[str, Any]) -> None:
    if writes := attributes.pop("_writes"):
        # Python handles signals and switches threads only between bytecodes, and this
        # loop runs entirely in C.
        writes.append(functools.partial(owner.__dict__.update, attributes))
        [*map(operator.call, writes)]
    else:
        owner.__dict__.update(attributes)


def transactional_query[F: Callable[..., Any]](method: F) -> F:
    """For a decision or a prediction, which never waits for an update to be prepared."""

    @functools.wraps(method)
    def run_query(self: Transactional, /, *args: Any, **kwargs: Any) -> Any:
        if self._writes is not None:
            return method(self, *args, **kwargs)
        with self._lock:
            attributes = {**self.__dict__}
            result = method(_prepare(self, attributes), *args, **kwargs)
            _commit(self, attributes)
            return result

    return cast(F, run_query)


def transactional[F: Callable[..., Any]](method: F) -> F:
    """For a quick change that excludes all other calls."""
    run_query = transactional_query(method)

    @functools.wraps(method)
    def run_exclusively(self: Transactional, /, *args: Any, **kwargs: Any) -> Any:
        if self._writes is not None:  # a query must not wait for `_update_lock`
            return method(self, *args, **kwargs)
        with self._update_lock:
            return run_query(self, *args, **kwargs)

    return cast(F, run_exclusively)


def transactional_update[F: Callable[..., Any]](method: F) -> F:
    """For learning, which may be slow: queries go on until it commits."""

    @functools.wraps(method)
    def run_update(self: Transactional, /, *args: Any, **kwargs: Any) -> Any:
        if self._writes is not None:
            return method(self, *args, **kwargs)
        with self._update_lock:
            before = {**self.__dict__}
            attributes, random_state = before.copy(), before["_random_state"]
            drawn = random_state.item()
            result = method(_prepare(self, attributes), *args, **kwargs)
            with self._lock:
                if (
                    self._random_state is not random_state
                    or random_state.item() != drawn
                ):
                    # Queries ran meanwhile, so keep their draws and what else they set.
                    del attributes["_random_state"]
                    changes = {
                        k: v
                        for k, v in attributes.items()
                        if v is not before.get(k, self)
                    }
                    self._merge_changes(before, changes)
                    attributes = changes
                _commit(self, attributes)
            return result

    return cast(F, run_update)
