"""The base class of every policy."""

import copy
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bandit_lib.core.allowed import group_allowed_rows, parse_allowed
from bandit_lib.core.arms import EXPIRED
from bandit_lib.core.labels import align_rows
from bandit_lib.core.limits import MAX_MAGNITUDE, MAX_WEIGHT, check_memory
from bandit_lib.core.random_state import draw_uniform
from bandit_lib.core.transaction import (
    transactional,
    transactional_query,
    transactional_update,
)
from bandit_lib.core.types import Arm, ArmsLike, Data, FloatArray, IntArray, Seed
from bandit_lib.core.validation import check_column, check_integer, check_scalar
from bandit_lib.features.contexts import encode_batch, encode_round, take_arms
from bandit_lib.features.encoders import Encoder, NumericEncoder
from bandit_lib.features.tables import ColumnNames
from bandit_lib.persistence.declaration import Sizes, require, serializable
from bandit_lib.policies.acquisition import Acquisition
from bandit_lib.policies.agent import Agent
from bandit_lib.policies.sampling import (
    OVERFLOW_MESSAGE,
    compute_position_probabilities,
    get_selected_arms,
    sample_argmax_row,
    sample_top_k_rows,
)

BLOCK_SIZE = 1024
"""The maximum number of rows of a batch that are scored or learned at once."""


class Scores(NamedTuple):
    """A policy's estimates, as arrays in the order of ``policy.arms``."""

    mean: FloatArray
    """The estimated reward of each arm."""
    width: FloatArray
    """The uncertainty of that estimate."""


def _check_slate_size(k: int, arms: IntArray) -> None:
    if k > len(arms):
        raise ValueError(
            f"a slate of {k} needs that many allowed arms, not {len(arms)}"
        )


def _check_encoder(policy: Any, sizes: Sizes) -> None:
    is_fixed = policy._model is None or policy._encoder.feature_count is not None
    require(is_fixed, "a policy that has a model needs a feature_count")


@serializable(model="optional", check=_check_encoder)
class Policy(Agent):
    """The interface of every policy: an encoder, a reward model and an acquisition rule.

    ``arms`` lists hashable names, or is a count for 0…N-1. ``explore`` is the probability
    that a decision is drawn uniformly from the allowed arms. ``seed`` is an integer or a
    NumPy Generator, and makes the decisions reproducible.

    A subclass supplies `_create_model`, which returns a `models.protocols.RewardModel`,
    and `_get_acquisition`, which returns a rule such as
    `policies.acquisition.UpperConfidenceBound`. If arms may be added, its `_add_arm`
    extends ``_model``, which is None before the first context. It changes state only as
    `core.transaction` describes. In these methods an arm is an integer index, and ``X``
    holds encoded contexts of shape (rows, 1, d) if the arms share them, or (rows,
    len(arms), d) if not.
    """

    _encoder: Encoder
    _model: Any
    """A `RewardModel`, or None before the first context."""
    _reward_range: ClassVar[tuple[float, float]] = (-MAX_MAGNITUDE, MAX_MAGNITUDE)

    def __init__(self, arms: ArmsLike, seed: Seed = None, explore: float = 0.0) -> None:
        super().__init__(arms, seed, explore)
        self._encoder, self._model = NumericEncoder(), None

    @property
    def features(self) -> ColumnNames:
        """The features' names, if the first context had any."""
        return self._encoder.names

    @property
    def explore(self) -> float:
        """The probability ε that a decision is drawn uniformly from the allowed arms."""
        return self._explore

    @explore.setter
    @transactional
    def explore(self, probability: float) -> None:
        self._explore = check_scalar(probability, "explore", 0, 1)

    @transactional_query
    def select(self, x: Data = None, *, allowed: Data = None) -> Arm:
        """Return the arm to play.

        ``x`` is one context, or one for each arm: rows in the order of `arms`, or a
        mapping from the arms' names. ``allowed`` lists the arms that may be chosen this
        time, or is a mask of booleans.
        """
        arms = parse_allowed(self._arms, allowed)
        X = take_arms(self._encode_round(x), self._arms, arms)
        arm = self._select_row(X, arms)
        self._record_decision(arm, X, arms)
        return self._arms.names[arm]

    @transactional_query
    def decide(self, x: Data = None, *, allowed: Data = None) -> tuple[Arm, float]:
        """Return an arm as `select` does, and the probability that it had, to log.

        ``x`` and ``allowed`` are as for `select`.
        """
        arms = parse_allowed(self._arms, allowed)
        X = take_arms(self._encode_round(x), self._arms, arms)
        propensities = self._compute_propensities(self._draw_scores(X, arms, 1), 0)[0]
        cumulative = propensities.cumsum()
        quantile = draw_uniform(self._random_state) * cumulative[-1]
        index = cumulative.searchsorted(quantile, side="right")
        self._record_decision(int(arms[index]), X, arms)
        return self._arms.names[arms[index]], float(propensities[index])

    @transactional_query
    def select_top_k(
        self, k: int, x: Data = None, *, allowed: Data = None
    ) -> list[Arm]:
        """Return a slate of ``k`` distinct arms, the best first.

        ``x`` and ``allowed`` are as for `select`. Report each arm's reward with `update`.
        With probability `explore`, the whole slate is drawn uniformly.
        """
        k, X, arms = self._parse_slate(k, x, allowed)
        return [
            self._arms.names[arm] for arm in self._select_rows(X, arms, k)[0].tolist()
        ]

    @transactional_query
    def decide_top_k(
        self, k: int, x: Data = None, *, allowed: Data = None
    ) -> tuple[list[Arm], list[float]]:
        """Return a slate as `select_top_k` does, and each arm's probability of its position.

        ``k``, ``x`` and ``allowed`` are as for `select_top_k`.
        """
        k, X, arms = self._parse_slate(k, x, allowed)
        draws = self._draw_scores(X, arms, k)
        draw = int(draw_uniform(self._random_state) * draws.shape[1])
        (columns,) = sample_top_k_rows(
            draws[:, draw].copy(), k, self._get_explore(), self._random_state
        )
        propensities = [
            self._compute_propensities(draws, j).item(c) for j, c in enumerate(columns)
        ]
        for arm in (slate := arms[columns].tolist()):
            self._record_decision(arm, X, arms)
        return [self._arms.names[arm] for arm in slate], propensities

    @transactional_update
    def update(self, arm: Arm, reward: float, x: Data = None) -> None:
        """Learn that ``arm`` paid ``reward`` in the context ``x`` that it saw.

        Rewards may come late and in any order. If there is no click, send 0.
        """
        arm_index = self._arms.get_logged_index(arm)
        reward = check_scalar(reward, "reward", *self._reward_range)
        context = self._encode_context(x)
        if context.ndim > 1:
            if context.size != context.shape[-1]:
                raise ValueError(
                    f"update takes the one context that arm {arm!r} saw, but x has "
                    f"shape {context.shape}; for several rewards use update_many"
                )
            context = context.ravel()
        if arm_index != EXPIRED:
            self._update(arm_index, reward, context)

    @transactional_query
    def predict(self, x: Data = None) -> Scores:
        """Return each arm's estimated reward and the width around it.

        ``x`` is the context, as for `select`.
        """
        X = self._encode_round(x)
        mean, width = self._predict(X, self._arms.active_indices)
        return Scores(mean[0], width[0])

    @transactional_query
    def predict_many(self, X: Data) -> Scores:
        """Return `predict` for each row of ``X``, as arrays of rows × arms."""
        contexts = self._encode_batch(X)
        mean, width = self._create_table(contexts), self._create_table(contexts)
        for rows, block, arms in self._iterate_blocks(contexts, None, X):
            mean[rows], width[rows] = self._predict(block, arms)
        return Scores(mean, width)

    def select_many(
        self, X: Data, *, allowed: Data = None, spread: bool = False
    ) -> list[Arm]:
        """Return an arm for each row of ``X``, with no learning in between.

        ``allowed`` is one list for all rows, or a list for each. With ``spread``, each
        selection narrows the widths for the next as if it paid its estimate, so that
        similar rows do not all explore one arm. With no context, ``X`` may be a count.
        """
        if spread:  # this copies the model, so it waits for updates
            with self._update_lock:
                return self._select_many(X, allowed, True)
        return self._select_many(X, allowed, False)

    @transactional_query
    def _select_many(self, X: Data, allowed: Data, spread: bool) -> list[Arm]:
        contexts = self._encode_batch(X)
        selected = np.empty(len(contexts), np.int64)
        clone = copy.deepcopy(self) if spread else self
        for rows, block, arms in self._iterate_blocks(contexts, allowed, X, True):
            if spread:
                selected[rows] = [
                    clone._select_and_assume_reward(x[None], arms) for x in block
                ]
            else:
                selected[rows] = self._select_rows(block, arms, 1)[:, 0]
        self._random_state = clone._random_state
        names = self._arms.names
        return [names[arm] for arm in selected.tolist()]

    @transactional_query
    def probabilities(
        self, X: Data, *, allowed: Data = None, position: int = 0
    ) -> FloatArray:
        """Return each arm's probability of being selected, as an array of rows × arms.

        For slates, ``position`` says where, counting from 0.

        ``X`` and ``allowed`` are as for `select_many`.
        """
        position = check_integer(position, "position", 0)
        contexts = self._encode_batch(X)
        table = self._create_table(contexts)
        for rows, block, arms in self._iterate_blocks(contexts, allowed, X):
            _check_slate_size(position + 1, arms)
            columns = self._arms.active_indices.searchsorted(arms)
            size = max(4096 // len(arms), 1)
            for part in (
                slice(start, start + size) for start in range(0, len(rows), size)
            ):
                draws = self._draw_scores(block[part], arms, position + 1)
                table[np.ix_(rows[part], columns)] = self._compute_propensities(
                    draws, position
                )
        return table

    @transactional_update
    def update_many(
        self, arms: Data, rewards: Data, X: Data = None, *, weights: Data = None
    ) -> None:
        """Learn from a batch or a log. If one row is invalid, nothing is learned.

        A row with the weight w counts as w rewards of that value, and one with 0 is skipped.

        ``arms``, ``rewards``, the contexts ``X`` and ``weights`` have one entry for each
        row.
        """
        arms, rewards, X, weights = align_rows(
            arms=arms, rewards=rewards, X=X, weights=weights
        )
        arms = self._arms.get_indices(arms)
        rewards = check_column(rewards, "rewards", *self._reward_range)
        weights = (
            np.ones(len(arms))
            if weights is None
            else check_column(weights, "weights", 0, MAX_WEIGHT)
        )
        contexts = self._encode_batch(len(arms) if X is None else X, per_arm=False)
        for name, column in {
            "rewards": rewards,
            "weights": weights,
            "rows": contexts,
        }.items():
            if len(column) != len(arms):
                raise ValueError(f"there are {len(arms)} arms but {len(column)} {name}")
        weights[arms == EXPIRED] = 0
        if weights.any():
            rows = slice(None) if weights.all() else weights > 0
            self._update_many(
                arms[rows], rewards[rows], contexts[rows, 0], weights[rows]
            )

    # The components, which a subclass supplies.

    def _create_model(self, feature_count: int) -> Any:
        """Return a `RewardModel` with no observations, when the first context arrives."""
        raise NotImplementedError

    def _get_acquisition(self) -> Acquisition:
        """Return the acquisition rule for the next decision."""
        raise NotImplementedError

    # How the components are used, which a subclass may override.

    def _predict(self, X: FloatArray, arms: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return means and widths, each of shape (rows, len(arms))."""
        mean, variance = self._model.predict(X, arms)
        return mean, np.sqrt(variance)

    def _compute_scores(self, X: FloatArray, arms: IntArray) -> FloatArray:
        return self._get_acquisition().compute_scores(self._model, X, arms)

    def _update(self, arm: int, reward: float, x: FloatArray) -> None:
        self._model, writes = self._model.prepare_update(arm, reward, x)
        self._defer(*writes)

    def _update_many(
        self, arms: IntArray, rewards: FloatArray, X: FloatArray, weights: FloatArray
    ) -> None:
        self._model = self._model.with_batch(arms, rewards, X, weights)

    def _record_decision(self, arm: int, X: FloatArray, arms: IntArray) -> None:
        """Record a single decision, for a policy whose update depends on it."""

    def _add_pseudo_observation(self, arm: int, x: FloatArray) -> None:
        """Narrow the widths as if ``arm`` had paid its estimate."""
        mean, _ = self._predict(x[None, None], np.array([arm]))
        self._update(arm, float(np.clip(mean.item(), *self._reward_range)), x)

    def _draw_scores(self, X: FloatArray, arms: IntArray, k: int) -> FloatArray:
        """Return rows × draws × arms of scores, of which the best ``k`` are exact.

        `decide` samples from these draws, so its propensity is exact however few they are.
        """
        return self._compute_scores(X, arms)[:, None]

    def _get_explore(self) -> float:
        return self._explore

    # From contexts to decisions.

    def _adopt_encoder(self, encoder: Encoder, X: FloatArray) -> FloatArray:
        """Keep the encoder that returned ``X``, and create the model on first use."""
        self._encoder = encoder
        if self._model is None:
            self._model = self._create_model(X.shape[-1])
        return X

    def _encode_context(self, x: Data) -> FloatArray:
        return self._adopt_encoder(*self._encoder.encode(x, "x"))

    def _encode_round(self, x: Data) -> FloatArray:
        return self._adopt_encoder(*encode_round(self._encoder, x, self._arms))

    def _encode_batch(self, X: Data, per_arm: bool = True) -> FloatArray:
        encoder, contexts = encode_batch(
            self._encoder, X, self._arms if per_arm else None
        )
        return self._adopt_encoder(encoder, contexts) if len(contexts) else contexts

    def _parse_slate(
        self, k: int, x: Data, allowed: Data
    ) -> tuple[int, FloatArray, IntArray]:
        arms = parse_allowed(self._arms, allowed)
        _check_slate_size(k := check_integer(k, "k"), arms)
        return k, take_arms(self._encode_round(x), self._arms, arms), arms

    def _iterate_blocks(
        self, contexts: FloatArray, allowed: Data, X: Data, in_order: bool = False
    ) -> Iterator[tuple[IntArray, FloatArray, IntArray]]:
        """Yield row indices, their contexts and their common allowed arms."""
        for arms, group in group_allowed_rows(
            self._arms, allowed, len(contexts), X, in_order
        ):
            for start in range(0, len(group), BLOCK_SIZE):
                rows = group[start : start + BLOCK_SIZE]
                yield (
                    rows,
                    take_arms(contexts.take(rows, axis=0), self._arms, arms),
                    arms,
                )

    def _select_row(self, X: FloatArray, arms: IntArray) -> int:
        scores = self._compute_scores(X, arms)
        arm = sample_argmax_row(scores, 0, arms, self._explore, self._random_state)
        if arm < 0:
            raise ValueError(OVERFLOW_MESSAGE)
        return arm

    def _select_rows(self, X: FloatArray, arms: IntArray, k: int) -> IntArray:
        """Return rows × k arms. The rows take their random numbers one after another."""
        scores = np.ascontiguousarray(self._draw_scores(X, arms, k)[:, 0])
        return get_selected_arms(
            arms, sample_top_k_rows(scores, k, self._explore, self._random_state)
        )

    @transactional
    def _select_and_assume_reward(self, X: FloatArray, arms: IntArray) -> int:
        arm = self._select_row(X, arms)
        self._add_pseudo_observation(arm, X[0, arms.searchsorted(arm) % X.shape[1]])
        return arm

    def _compute_propensities(self, draws: FloatArray, position: int) -> FloatArray:
        greedy = compute_position_probabilities(draws, position)
        return greedy + self._get_explore() * (1 / draws.shape[2] - greedy)

    def _create_table(self, contexts: FloatArray) -> FloatArray:
        shape = len(contexts), len(self._arms.active)
        check_memory(
            shape[0] * shape[1], "A table of rows × arms", "Use smaller batches."
        )
        return np.zeros(shape)
