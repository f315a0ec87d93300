"""The reward model of `AutoKMTL`: whichever estimator the last refit selected."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import expit, log_expit

from bandit_lib.core.transaction import PendingUpdate
from bandit_lib.core.types import FloatArray, IntArray
from bandit_lib.features.variables import Variables
from bandit_lib.models.additive import AdditiveModel
from bandit_lib.models.additive_predictor import Predictor, create_predictor
from bandit_lib.models.likelihoods import Moments, RewardSupport, concatenate_moments
from bandit_lib.models.sparse_gp import SparseGaussianProcess
from bandit_lib.persistence.declaration import Sizes, require, serializable

MAX_BLOCK_CELLS = 2**16
SELECTION_INFLATION = 1.4
"""On an additive model's variances, which take its pruned terms to be exactly zero."""


def combine_hurdle(conversion: Moments, amount: Moments) -> Moments:
    """Return the moments of log(probability × amount), by the delta method."""
    return log_expit(conversion[0]) + amount[0], expit(
        -conversion[0]
    ) ** 2 * conversion[1] + amount[1]


_ESTIMATOR_DIMENSIONS = "arms=* heads=* p=* shared=* components=*"


def _check_heads(model: TunedModel, sizes: Sizes) -> None:
    count = model.estimator.arm_count
    require((model.heads < count).all(), f"heads must be < {count}")
    if model.amounts:
        require(model.amounts.arm_count == count, f"amounts must have {count} arms")


@serializable(
    "model.tuned",
    arm_features="arms q",
    heads="arms >=-1",
    estimator=_ESTIMATOR_DIMENSIONS,
    amounts=_ESTIMATOR_DIMENSIONS,
    typical_variance=">=0",
    information=">=0",
    check=_check_heads,
)
@dataclass(frozen=True, eq=False)
class TunedModel:
    """An estimator on variables from the context and the arm's features.

    With ``amounts`` it is a hurdle model: the estimator gives the probability that the
    reward exceeds its lowest value, and ``amounts`` the expected excess if it does.
    Updates take rows that already end with the played arm's features.

    An arm has the estimator's last head, the prior, until its first reward or a refit.
    """

    variables: Variables
    arm_features: FloatArray
    heads: IntArray  # each arm's index in the estimator, or -1
    support: RewardSupport
    estimator: AdditiveModel | SparseGaussianProcess
    amounts: AdditiveModel | None = None
    typical_variance: float = 1.0  # of the latent value at the fitted rows
    information: float = 1.0  # the precision that one reward adds to it, roughly

    @cached_property
    def _joins_arms(self) -> bool:
        is_additive = isinstance(self.estimator, AdditiveModel)
        return bool(self.arm_features.size) and (
            is_additive or self.estimator.feature_map.is_shared
        )

    @cached_property
    def _predictors(self) -> list[Predictor]:
        return [
            create_predictor(model, self.variables, self.arm_features, self.heads)
            for model in (self.estimator, self.amounts)
            if isinstance(model, AdditiveModel)
        ]

    def predict_additive(self, X: FloatArray, arms: IntArray) -> Moments:
        """Return the latent moments of an additive estimator, given the shared weights."""
        latent, *amount = [predict(X, arms) for predict in self._predictors]
        if amount:
            return combine_hurdle(tuple(latent), tuple(amount[0]))
        return latent[0], latent[1]

    def iterate_variables(self, X: FloatArray, arms: IntArray) -> Iterator[FloatArray]:
        """Yield blocks of rows × (1 or arms) × variables for the contexts ``X``."""
        (_, count, d), Z = X.shape, self.arm_features
        count = len(arms) if self._joins_arms else count
        size = max(MAX_BLOCK_CELLS // (len(arms) * 16), 1)
        for start in range(0, len(X), size):
            rows = X[start : start + size]
            if Z.size:
                joined = np.empty((len(rows), count, d + Z.shape[1]))
                joined[..., :d], joined[..., d:] = rows, Z[arms[:count]]
                rows = joined
            V = self.variables.transform(rows.reshape(len(rows) * count, rows.shape[2]))
            yield V.reshape(len(rows), count, V.shape[1])

    def predict(self, X: FloatArray, arms: IntArray) -> Moments:
        return concatenate_moments(
            [self.predict_variables(V, arms) for V in self.iterate_variables(X, arms)]
        )

    def predict_variables(self, V: FloatArray, arms: IntArray) -> Moments:
        """Return `predict` for a block from `iterate_variables`."""
        moments = self.estimator.predict_marginal(V, self.heads[arms])
        if self.amounts:
            moments = combine_hurdle(
                moments, self.amounts.predict_marginal(V, self.heads[arms])
            )
        mean, variance = (
            self.amounts or self.estimator
        ).likelihood.compute_reward_moments(*moments)
        if isinstance(self.estimator, AdditiveModel):
            variance = SELECTION_INFLATION * variance
        return mean.clip(self.support.low, self.support.high), variance

    def predict_rows(self, arms: IntArray, X: FloatArray) -> FloatArray:
        """Return the expected reward of each row's own arm, which is -1 if it expired."""
        heads = np.append(self.heads, -1)[arms]
        V = self.variables.transform(X)
        low = self.support.low
        mean = self.estimator.predict_rows(heads, V)
        return (
            low + mean * (self.amounts.predict_rows(heads, V) - low)
            if self.amounts
            else mean
        )

    def prepare_update(
        self, arm: int, reward: float, x: FloatArray
    ) -> PendingUpdate[Self]:
        model = self if self.heads[arm] >= 0 else self.allocate_heads(np.array([arm]))
        head = model.heads.item(arm)
        v = self.variables.transform(x[None])[0]
        amounts = model.amounts
        has_amount = reward > self.support.low
        estimator, writes = model.estimator.prepare_update(
            head, float(has_amount) if amounts else reward, v
        )
        if amounts and has_amount:
            writes += amounts.prepare_update(head, reward, v).writes
        return PendingUpdate(
            model
            if estimator is model.estimator
            else replace(model, estimator=estimator),
            writes,
        )

    def with_batch(
        self, arms: IntArray, rewards: FloatArray, X: FloatArray, weights: FloatArray
    ) -> Self:
        model = self.allocate_heads(arms)
        heads = model.heads[arms]
        V = self.variables.transform(X)
        amounts = model.amounts
        if amounts:
            is_conversion = rewards > self.support.low
            amounts = amounts.with_batch(
                heads[is_conversion],
                rewards[is_conversion],
                V[is_conversion],
                weights[is_conversion],
            )
            rewards = is_conversion.astype(float)
        return replace(
            model,
            estimator=model.estimator.with_batch(heads, rewards, V, weights),
            amounts=amounts,
        )

    def allocate_heads(self, arms: IntArray) -> Self:
        """Return the model in which each of ``arms`` has a head of its own."""
        new, heads = np.unique(arms[self.heads[arms] < 0]), self.heads.copy()
        if not len(new):
            return self
        heads[new] = self.estimator.arm_count + np.arange(len(new))
        estimator = self.estimator.with_arm(len(new))
        amounts = self.amounts and self.amounts.with_arm(len(new))
        return replace(self, heads=heads, estimator=estimator, amounts=amounts)

    def with_arm(self, arm_features: FloatArray) -> Self:
        """Return the model with the last arm of ``arm_features``."""
        return replace(self, arm_features=arm_features, heads=np.append(self.heads, -1))

    def take_arms(self, arms: IntArray) -> Self:
        """Return the model of only these arms. The next refit drops the other heads."""
        return replace(
            self, arm_features=self.arm_features[arms], heads=self.heads[arms]
        )
