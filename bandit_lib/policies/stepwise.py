"""The base class of policies without contexts, whose two steps are compiled."""

import copy
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bandit_lib.core.allowed import parse_allowed
from bandit_lib.core.arms import EXPIRED
from bandit_lib.core.compilation import bind_compiled, get_entry_point, specialize
from bandit_lib.core.protocols import Rounds
from bandit_lib.core.transaction import transactional
from bandit_lib.core.types import Arm, Data, FloatArray, IntArray, RandomState
from bandit_lib.core.validation import check_integer, check_scalar, check_unit_weights
from bandit_lib.policies.base import BLOCK_SIZE, Policy
from bandit_lib.policies.sampling import (
    OVERFLOW_MESSAGE,
    get_selected_arms,
    sample_argmax,
    sample_top_k,
)

# The loops below are templates. Each policy gets its own compiled copies, in which
# these names are bound to its step functions. Numba removes the branches on
# ``half_life`` when it is None, so they cost a stationary policy nothing.
compute_scores: Any = None
update_state: Any = None
discount_state: Any = None


def _select_arm(
    state: Any, rng: RandomState, out: FloatArray, arms: IntArray, explore: float
) -> int:
    compute_scores(state, rng, out)
    return sample_argmax(out, arms, explore, rng)


def _select_slates(
    state: Any,
    rng: RandomState,
    scores: FloatArray,
    arms: IntArray,
    explore: float,
    out: IntArray,
) -> None:
    for row in range(len(out)):
        compute_scores(state, rng, scores)
        sample_top_k(scores, explore, rng, arms, out[row])


def _draw_scores(state: Any, rng: RandomState, out: FloatArray) -> None:
    for row in range(len(out)):
        compute_scores(state, rng, out[row])


def _update_arm(state: Any, half_life: float | None, arm: int, reward: float) -> None:
    if half_life is not None:
        discount_state(state, 0.5 ** (1 / half_life))
    update_state(state, arm, reward)


def _update_rows(state: Any, arms: IntArray, rewards: FloatArray) -> None:
    for row in range(len(arms)):
        update_state(state, arms[row], rewards[row])


def _update_weighted_rows(
    state: Any,
    arms: IntArray,
    rewards: FloatArray,
    weights: FloatArray,
    half_life: float | None,
) -> None:
    for row in range(len(arms)):
        weight = weights[row]
        if half_life is not None:
            discount_state(state, 0.5 ** (weight / half_life))
            # The row's own rewards also age: 1 + γ + … + γ^(weight - 1).
            log_discount = math.log(0.5) / half_life
            weight = math.expm1(weight * log_discount) / math.expm1(log_discount)
        update_state(state, arms[row], rewards[row], weight)


def _simulate_rounds(
    state: Any,
    rng: RandomState,
    arms: IntArray,
    explore: float,
    simulation: Any,
    half_life: float | None,
) -> None:
    (means, rows, noise, clicks), columns, scores, played = simulation
    for t in range(len(rows)):
        compute_scores(state, rng, scores)
        arm = sample_argmax(scores, arms, explore, rng)
        played[t] = columns[arm]
        mean = means[rows[t], columns[arm]]
        reward = (1.0 if noise[t] < mean else 0.0) if clicks else mean + noise[t]
        if half_life is not None:
            discount_state(state, 0.5 ** (1 / half_life))
        update_state(state, arm, reward)


class Steps(NamedTuple):
    """A policy's acquisition rule and model update, as compiled functions of its state."""

    compute_scores: Callable[[Any, RandomState, FloatArray], None]
    """``compute_scores(state, rng, out)`` writes every arm's score into ``out``."""
    update_state: Callable[..., None]
    """``update_state(state, arm, reward)`` updates the state's arrays in place."""
    draw_count: int = 1
    """For random scores, the number of draws from which `decide` takes probabilities."""
    accepts_weights: bool = False
    """Whether ``update_state`` has a fourth parameter, ``weight``, with the default 1."""
    discount_state: Callable[[Any, float], None] | None = None
    """``discount_state(state, factor)`` multiplies the weight of every past reward by
    ``factor``, in place. A policy with a half-life needs it, and ``accepts_weights``."""


@functools.cache
def _compile_loop(template: Any, steps: Steps, is_discounted: bool = False) -> Any:
    functions: dict[str, Any] = {
        "compute_scores": steps.compute_scores,
        "update_state": steps.update_state,
    }
    if is_discounted:
        functions["discount_state"] = steps.discount_state
    return specialize(template, **functions)


class StepwisePolicy(Policy):
    """A policy that ignores contexts.

    A subclass sets ``steps``, keeps its model in ``state`` (a named tuple of arrays and
    scalars, whose types never change) and supplies `_compute_estimates`. Single calls,
    batches and simulations all run the same two steps.
    """

    steps: ClassVar[Steps]
    state: Any
    _model: None
    _entry_points: Any
    _transient = (*Policy._transient, "_scores", "_entry_points")
    _entry_point_cache: ClassVar[dict[Any, Any]] = {}

    def _compute_estimates(self) -> tuple[FloatArray, FloatArray]:
        """Return the mean and the width of every arm, removed ones included."""
        raise NotImplementedError

    def _get_half_life(self) -> float | None:
        """Return the number of rewards after which a reward's weight has halved."""
        return None

    def _initialize_transient(self) -> None:
        super()._initialize_transient()
        self._scores, self._entry_points = np.empty(self.n_slots), None

    def _load_entry_points(self) -> Any:
        half_life = self._get_half_life()
        key = (self.steps, type(self.state), half_life is None)
        if key not in self._entry_point_cache:
            select = _compile_loop(_select_arm, self.steps)
            update = _compile_loop(_update_arm, self.steps, half_life is not None)
            arrays = self._random_state, self._scores, self._arms.active_indices
            self._entry_point_cache[key] = (
                get_entry_point(select, self.state, *arrays, 0.0),
                get_entry_point(update, self.state, half_life, 0, 0.0),
            )
        self._entry_points = (*self._entry_point_cache[key], half_life)
        return self._entry_points

    # select and update need no working copy: after validation, each is one compiled
    # call, which is its commit.

    def select(self, x: Data = None, *, allowed: Data = None) -> Arm:
        """Return the arm to play, one of ``allowed`` if given. ``x`` is ignored."""
        with self._lock:
            arms = self._arms
            indices = (
                arms.active_indices if allowed is None else parse_allowed(arms, allowed)
            )
            select = (self._entry_points or self._load_entry_points())[0]
            arm = select(
                self.state, self._random_state, self._scores, indices, self._explore
            )
            if arm < 0:
                raise ValueError(OVERFLOW_MESSAGE)
            return arms.names[arm]

    def update(self, arm: Arm, reward: float, x: Data = None) -> None:
        """Learn that ``arm`` paid ``reward``. If there is no click, send 0.

        The policy does not use the context ``x``.
        """
        low, high = self._reward_range
        if type(reward) is not float or not low <= reward <= high:
            reward = check_scalar(reward, "reward", low, high)
        with self._update_lock, self._lock:
            _, update, half_life = self._entry_points or self._load_entry_points()
            if (index := self._arms.get_logged_index(arm)) != EXPIRED:
                update(self.state, half_life, index, reward)

    @transactional
    def add_arm(self, arm: Arm, features: Data = None) -> None:
        """Add an arm. Adding a removed arm again restores its state.

        ``arm`` and ``features`` are as for `Policy.add_arm`.
        """
        super().add_arm(arm, features)
        self._scores = np.empty(self.n_slots)

    @transactional
    def remove_arm(self, arm: Arm) -> None:
        """Stop playing an arm. Its late rewards are still accepted.

        ``arm`` is its name.
        """
        super().remove_arm(arm)
        self._scores = np.empty(self.n_slots)

    @transactional
    def simulate_rounds(self, rounds: Rounds, columns: IntArray) -> IntArray:
        """Play simulated rounds in a compiled loop, and return the columns played.

        ``columns`` gives the column of ``rounds.means`` for each of `arms`.
        """
        if not rounds.clicks:
            low, high = self._reward_range
            lowest, highest = (
                f(rounds.means) + f(rounds.noise) for f in (np.min, np.max)
            )
            if not low <= lowest <= highest <= high:
                raise ValueError(
                    f"{type(self).__name__} takes rewards in [{low:g}, {high:g}], but "
                    f"this environment can pay from {lowest:.3g} to {highest:.3g}"
                )
        arms, arm_columns = self._arms.active_indices, np.zeros(self.n_slots, np.int64)
        arm_columns[arms] = columns
        played = np.empty(len(rounds.rows), np.int64)
        simulation = (tuple(rounds), arm_columns, self._scores, played)
        self._defer_loop(
            _simulate_rounds,
            self._random_state,
            arms,
            self._explore,
            simulation,
            self._get_half_life(),
        )
        return played

    def _take_arms(self, indices: IntArray) -> None:
        # Arms expire only when they outnumber the entries of any other array.
        fields = self.state._asdict().items()
        per_arm = {k: v for k, v in fields if np.shape(v) == self._scores.shape}
        self.state = self.state._replace(**{k: v[indices] for k, v in per_arm.items()})

    def _defer_loop(self, template: Any, *arguments: Any) -> None:
        loop = _compile_loop(template, self.steps, self._get_half_life() is not None)
        self._defer(bind_compiled(loop, self.state, *arguments))

    def _predict(self, X: FloatArray, arms: IntArray) -> tuple[FloatArray, FloatArray]:
        mean, width = self._compute_estimates()
        return np.tile(mean[arms], (len(X), 1)), np.tile(width[arms], (len(X), 1))

    def _select_row(self, X: FloatArray, arms: IntArray) -> int:
        return self._select_rows(X, arms, 1).item()

    def _select_rows(self, X: FloatArray, arms: IntArray, k: int) -> IntArray:
        selected = np.empty((len(X), k), np.int64)
        loop = _compile_loop(_select_slates, self.steps)
        loop(
            self.state, self._random_state, self._scores, arms, self._explore, selected
        )
        return get_selected_arms(np.arange(self.n_slots), selected)

    def _draw_scores(self, X: FloatArray, arms: IntArray, k: int) -> FloatArray:
        out = np.empty((self.steps.draw_count, self.n_slots))
        _compile_loop(_draw_scores, self.steps)(self.state, self._random_state, out)
        return out.take(arms, axis=1)[None]  # the same draws serve every row

    def _update(self, arm: int, reward: float, x: FloatArray) -> None:
        self._update_many(np.array([arm]), np.array([reward]), x[None], np.ones(1))

    def _update_many(
        self, arms: IntArray, rewards: FloatArray, X: FloatArray, weights: FloatArray
    ) -> None:
        if len(arms) > BLOCK_SIZE:
            # Decisions go on meanwhile: a copy is updated, and the GIL is free between blocks.
            clone = copy.deepcopy(self)
            for start in range(0, len(arms), BLOCK_SIZE):
                rows = slice(start, start + BLOCK_SIZE)
                clone._update_block(arms[rows], rewards[rows], X[rows], weights[rows])
            self.state = clone.state
        elif self.steps.accepts_weights:
            half_life = self._get_half_life()
            self._defer_loop(_update_weighted_rows, arms, rewards, weights, half_life)
        else:
            check_unit_weights(weights, type(self).__name__)
            self._defer_loop(_update_rows, arms, rewards)

    @transactional
    def _update_block(self, *columns: Any) -> None:
        StepwisePolicy._update_many(self, *columns)

    def _encode_round(self, x: Data) -> FloatArray:
        return np.empty((1, 1, 0))

    def _encode_batch(self, X: Data, per_arm: bool = True) -> FloatArray:
        if isinstance(X, Mapping):  # of columns
            X = next(iter(X.values()), ())
        row_count = len(X) if hasattr(X, "__len__") else check_integer(X, "X", 0)
        return np.empty((row_count, 1, 0))
