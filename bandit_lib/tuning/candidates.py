"""Fitting each of the models among which `AutoKMTL` selects."""

import copy
import math
from typing import Self

import numpy as np

from bandit_lib.core.types import FloatArray, IntArray
from bandit_lib.features.variables import Variables
from bandit_lib.models.additive import AdditiveModel
from bandit_lib.models.likelihoods import (
    BernoulliLikelihood,
    Likelihood,
    infer_reward_type,
    match_real,
)
from bandit_lib.models.sparse_gp import SparseGaussianProcess
from bandit_lib.tuning.additive_fit import fit_additive_model
from bandit_lib.tuning.config import Config
from bandit_lib.tuning.drift import select_memory
from bandit_lib.tuning.kernel_fit import fit_kernel_model
from bandit_lib.tuning.replay_buffer import ReplayBuffer
from bandit_lib.tuning.snapshot import RefitOptions, Snapshot
from bandit_lib.tuning.training_data import AnyCandidate, Candidate, TrainingData

HALF_LIVES_KEPT = 7
MAX_FACTOR_VALUES = 12_000_000


def has_noise_free_labels(
    rewards: FloatArray, held_out: FloatArray, config: Config
) -> bool:
    """Return True if the rows with the highest estimates are almost all wins."""
    is_win = rewards == rewards.max()
    count = math.ceil(is_win.sum() / 4)
    loss_count = np.count_nonzero(~is_win[np.argsort(-held_out)[:count]])
    return bool(
        loss_count <= min(1 + config.label_noise_tolerance * count**0.5, count / 2)
    )


class CandidateFitter:
    """Fits the candidates of one refit, and records their warm starts."""

    def __init__(self, snapshot: Snapshot, options: RefitOptions, seed: int) -> None:
        self.previous = snapshot.model
        self.options = options
        self.config = options.config
        self.rng, state = np.random.default_rng(seed), snapshot.state
        self.half_life = options.half_life or state.half_life
        self.terms = dict(state.terms)
        self.hyperparameters = dict(state.hyperparameters)
        elapsed = snapshot.buffer.reward_count - state.last_refit
        self.forgotten = 1 - 0.5 ** (elapsed / self.half_life)
        self.load_rows(snapshot.buffer.compact(self.rng))

    @property
    def is_drifting(self) -> bool:
        """Whether the rows are discounted by a half-life that the user did not set."""
        return self.half_life < math.inf and not self.options.half_life

    def with_all_rows(self) -> Self:
        """Return a fitter that discounts no row."""
        fitter = copy.copy(self)
        fitter.half_life, fitter.data = math.inf, self.undiscounted
        return fitter

    def load_rows(self, buffer: ReplayBuffer) -> None:
        is_recent = buffer.get_ages() <= HALF_LIVES_KEPT * self.half_life
        self.buffer = buffer.take_latest(int(is_recent.sum()) or 1)
        arms, rewards, self.X, weights = self.buffer.get_arrays()
        self.variables = variables = Variables.fit(self.options.column_types, self.X)
        is_of_arm = (
            variables.columns >= self.X.shape[1] - self.previous.arm_features.shape[1]
        )
        # All expired arms, whose index is -1, share one head.
        fitted = np.union1d(arms, self.options.active_arms)
        self.heads = np.full(len(self.previous.heads) + 1, -1)
        self.heads[fitted] = np.arange(len(fitted))
        self.previous_heads, self.ages = (
            np.append(self.previous.heads, -1)[arms],
            self.buffer.get_ages(),
        )
        columns = self.heads[arms], rewards, variables.transform(self.X), weights
        self.undiscounted = TrainingData(
            *columns, variables.is_categorical, is_of_arm, len(fitted)
        )
        self.data = self.undiscounted._replace(
            weights=weights * 0.5 ** (self.ages / self.half_life)
        )
        match = infer_reward_type if self.config.detects_reward_type else match_real
        self.likelihood, self.support, self.is_hurdle = match(rewards)

    def fit_terms(
        self,
        name: str,
        data: TrainingData,
        rows: IntArray,
        likelihood: Likelihood,
        previous: object,
    ) -> Candidate[AdditiveModel]:
        """Fit an additive model to ``data``, which has these ``rows`` of the buffer."""
        means = None
        if (
            self.terms
            and isinstance(previous, AdditiveModel)
            and type(previous.likelihood) is type(likelihood)
        ):
            V = self.previous.variables.transform(self.X[rows])
            means = previous.predict_rows(self.previous_heads[rows], V)
        terms = tuple(
            s for s in self.terms.get(name, ()) if max(s.term[:2]) < data.V.shape[1]
        )
        fit, self.terms[name] = fit_additive_model(
            data, likelihood, means, terms, self.forgotten, self.config
        )
        return fit

    def update_memory(self, model: AdditiveModel, rewards: FloatArray) -> bool:
        """Select a change point and a half-life, and return True if the rows changed."""
        data, n = self.undiscounted._replace(rewards=rewards), len(rewards)
        was_stationary = self.half_life == math.inf
        first_row, self.half_life = select_memory(
            model, data, self.ages, self.half_life, self.config
        )
        if has_changed := first_row > 0 or was_stationary != (
            self.half_life == math.inf
        ):
            self.load_rows(self.buffer.take_latest(n - first_row))
        return has_changed

    def fit_additive(self, may_forget: bool) -> tuple[Candidate[AdditiveModel], bool]:
        """Return the additive model, and whether `update_memory` changed its rows."""
        data, low, previous = self.data, self.support.low, self.previous
        is_hurdle, is_conversion = self.is_hurdle, data.rewards > low
        if is_hurdle:
            data = data._replace(rewards=is_conversion.astype(float))
        likelihood = BernoulliLikelihood() if is_hurdle else self.likelihood
        start = is_hurdle == bool(previous.amounts) and previous.estimator
        fit = self.fit_terms(
            "main", data, np.arange(len(is_conversion)), likelihood, start
        )
        if (
            may_forget
            and len(is_conversion) > self.config.min_drift_rows
            and self.update_memory(fit.model, data.rewards)
        ):
            return self.fit_additive(False)[0], True
        if not is_hurdle:
            return fit, False
        data = self.data.take(is_conversion)
        model, held_out, *_ = self.fit_terms(
            "amounts",
            data,
            np.flatnonzero(is_conversion),
            self.likelihood,
            previous.amounts,
        )
        amounts = model.predict_rows(self.data.arms, self.data.V)
        amounts[is_conversion] = held_out
        held_out = low + fit.held_out * (amounts - low)
        return fit._replace(held_out=held_out, amounts=model), False

    def fit_kernel(
        self, structure: str, data: TrainingData
    ) -> Candidate[SparseGaussianProcess]:
        default = max(min(128 + 16 * data.arm_count, 300), data.V.shape[1] + 64)
        budget = self.options.budget or min(
            default, math.isqrt(MAX_FACTOR_VALUES // (data.arm_count + 8))
        )
        start = self.hyperparameters.get(structure)
        # The latest rows of a multiclass problem may all be wins.
        is_multiclass, rewards = structure == "rivals", data.rewards
        low, high = (
            self.support[:2] if is_multiclass else (rewards.min(), rewards.max())
        )
        fit, self.hyperparameters[structure] = fit_kernel_model(
            structure, data, start, budget, (float(low), float(high)), self.rng
        )
        return fit

    def fit_multiclass(self) -> AnyCandidate | None:
        """Return the best model in which one arm wins each round, if the rewards allow one."""
        rows = np.arange(len(self.ages))[-self.config.max_kernel_rows :]
        data, (low, high, is_discrete) = self.data.take(rows), self.support
        min_share = 0.5 / len(self.options.active_arms)
        if not (is_discrete and min_share < np.mean(data.rewards > low)):
            return None
        candidates: list[AnyCandidate] = [self.fit_kernel("rivals", data)]
        if data.arm_count == 2 and not data.is_of_arm.any():
            # One arm's loss is the other's win, so every row informs both.
            mirrored = data.take(np.tile(np.arange(len(rows)), 2))._replace(
                arms=np.r_[data.arms, 1 - data.arms],
                rewards=np.r_[data.rewards, low + high - data.rewards],
            )
            fit = self.fit_terms(
                "rivals",
                mirrored,
                rows,
                BernoulliLikelihood(low, high - low, (0.0, 1.0)),
                None,
            )
            held_out, leverages = fit.held_out[: len(rows)], fit.leverages[: len(rows)]
            candidates.append(fit._replace(held_out=held_out, leverages=leverages))
        best = min(
            candidates,
            key=lambda candidate: np.sum((data.rewards - candidate.held_out) ** 2),
        )
        return (
            best
            if has_noise_free_labels(data.rewards, best.held_out, self.config)
            else None
        )
