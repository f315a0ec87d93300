"""The reward model of a contextual task, which starts as the learner's prior."""

import copy
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logit, softmax

from bandit_lib.core.compilation import bind_compiled
from bandit_lib.core.limits import check_memory
from bandit_lib.core.transaction import Write
from bandit_lib.core.types import FloatArray, IntArray
from bandit_lib.features.arm_features import ArmFeatures
from bandit_lib.features.columns import ColumnType
from bandit_lib.models.bayesian_linear import MAX_BATCH_ROWS
from bandit_lib.models.likelihoods import Moments
from bandit_lib.persistence.declaration import Sizes, require, serializable
from bandit_lib.transfer.contextual.basis import FeatureBasis
from bandit_lib.transfer.contextual.posterior import Components, predict_mixture
from bandit_lib.transfer.contextual.rewards import (
    RewardLink,
    condition_groups,
    condition_on_rewards,
)

MIN_ROWS = 5
"""The number of rewards from which features and rewards are first scaled."""
INITIAL_NOISE = 0.7
"""The noise before it is estimated, as a fraction of the rewards' deviation."""
SHARED_FRACTION = 0.75
"""The fraction of a fallback weight's variance that arm features explain."""
MAX_ARM_FACTORS = 32
"""The most weights of the fallback component that arm features predict."""


class ObservationBatch(NamedTuple):
    """Rewards with their encoded contexts."""

    arms: IntArray
    rewards: FloatArray
    X: FloatArray
    weights: FloatArray


@serializable("contextual.group", shared="arm_inputs r p", new_variances="p >=0")
class ComponentGroup(NamedTuple):
    """Components with common loadings, and the prior of an arm that is added to them."""

    components: Components
    shared: FloatArray  # the loadings of an arm are its features ψ times this
    new_variances: FloatArray

    def with_arms(self, Psi: FloatArray) -> Self:
        """Return the group with one more arm for each row of ``Psi``."""
        C, B = self.components[:2]
        added = np.tile(np.diag(self.new_variances), (len(Psi), 1, 1))
        components = self.components._replace(
            own_covariances=np.concatenate([C, added]),
            loadings=np.concatenate([B, np.tensordot(Psi, self.shared, 1)]),
        )
        return self._replace(components=components)


def create_fallback(Psi: FloatArray, variances: FloatArray) -> ComponentGroup:
    """Return one zero-mean component whose weights have about these ``variances``.

    If arms have features, most of the variance of the first weights is a regression on
    them, which makes the prior a product kernel over arms and contexts.
    """
    q, p = min(Psi.shape[1], MAX_ARM_FACTORS), len(variances)
    shared_count = min(MAX_ARM_FACTORS // q, p) if q > 1 else 0
    own, r = variances.copy(), 1 + q * shared_count
    own[:shared_count] *= 1 - SHARED_FRACTION
    shared, norm = np.zeros((Psi.shape[1], r, p)), (Psi[:, :q] ** 2).sum() / len(Psi)
    features, inputs = np.divmod(np.arange(r - 1), q)
    shared[inputs, np.arange(1, r), features] = np.sqrt(
        SHARED_FRACTION * variances[features] / norm
    )
    mean, heads = np.eye(1, r), (np.empty((0, p, p)), np.empty((0, r, p)))
    components = Components(*heads, mean, np.diag(1 - mean[0])[None], np.zeros(1))
    return ComponentGroup(components, shared, own).with_arms(Psi)


def fit_arm_basis(arm_features: ArmFeatures) -> FeatureBasis:
    """Return the basis ψ of the arms' features, which is only 1 if they have none."""
    types = getattr(arm_features.encoder, "column_types", ())
    return FeatureBasis.fit(types, arm_features.table)


def check_model_size(arm_count: int, feature_count: int, copies: int = 2) -> None:
    """Raise ValueError if ``copies`` covariance matrices for each arm do not fit."""
    check_memory(
        copies * arm_count * feature_count**2,
        f"A contextual model of {arm_count:,} arms and {feature_count:,} features",
        "Use fewer arms or fewer columns.",
    )


def _check_model(model: TaskModel, sizes: Sizes) -> None:
    require(model.basis.size == sizes["p"], "basis does not match the loadings")
    require(model.arm_basis.size == sizes["arm_inputs"], "arm_basis is invalid")
    require(all(group.means.size for group in model.groups), "a group is empty")


BASIS_DIMENSIONS = "curves=* variables=* outputs=* q=0"


@serializable(
    "contextual.model",
    basis=BASIS_DIMENSIONS,
    arm_basis=f"{BASIS_DIMENSIONS} d=q",
    population="r=* k=*",
    fallback="r=* k=1",
    row_count=">0",
    task_lengths="* >=0",
    check=_check_model,
)
@dataclass(frozen=True, eq=False)
class TaskModel:
    """The components that earlier tasks gave, and a fallback for a task unlike them."""

    basis: FeatureBasis
    arm_basis: FeatureBasis
    link: RewardLink
    population: ComponentGroup
    fallback: ComponentGroup
    row_count: int  # to which the bases and the link were fitted
    task_lengths: FloatArray  # of the tasks that gave the prior; empty if none did

    @classmethod
    def create_default(
        cls,
        types: tuple[ColumnType | None, ...],
        rows: ObservationBatch,
        arm_features: ArmFeatures,
    ) -> Self:
        """Return a prior without transfer, which takes only its scales from ``rows``."""
        basis, arm_basis = FeatureBasis.fit(types, rows.X), fit_arm_basis(arm_features)
        check_model_size(len(arm_features.table), basis.size)
        link = RewardLink.fit(rows.rewards, rows.weights)
        if not link.is_binary:
            link = link._replace(scale=INITIAL_NOISE * link.scale)
        Psi = arm_basis.transform(arm_features.table)
        groups = (
            create_fallback(Psi, np.full(basis.size, 1 / basis.size)) for _ in range(2)
        )
        population, fallback = groups
        fallback.components.log_weights[0] = -1e9  # it would repeat the population
        count = len(rows.arms)
        return cls(basis, arm_basis, link, population, fallback, count, np.empty(0))

    @property
    def groups(self) -> tuple[Components, Components]:
        """The arrays that an update changes."""
        return self.population.components, self.fallback.components

    def compute_fallback_probability(self) -> float:
        """Return the posterior probability that the task is unlike the earlier ones."""
        log_weights = np.concatenate([group.log_weights for group in self.groups])
        return float(softmax(log_weights)[-1])

    def with_fallback_probability(self, probability: float) -> Self:
        """Return the prior in which the fallback has this weight."""
        log_weights = np.array([logit(probability)])
        components = self.fallback.components._replace(log_weights=log_weights)
        return replace(self, fallback=self.fallback._replace(components=components))

    def with_arm(self, arm_features: ArmFeatures) -> Self:
        """Return the model with one more arm, the last of ``arm_features``."""
        check_model_size(len(arm_features.table), self.basis.size)
        Psi = self.arm_basis.transform(arm_features.table[-1:])
        population = self.population.with_arms(Psi)
        fallback = self.fallback.with_arms(Psi)
        return replace(self, population=population, fallback=fallback)

    def transform(self, X: FloatArray) -> FloatArray:
        """Return the features of rows × (1 or arms) × columns of contexts."""
        rows = X.reshape(X.shape[0] * X.shape[1], X.shape[2])
        return self.basis.transform(rows).reshape(*X.shape[:2], -1)

    def predict_latent(self, X: FloatArray, arms: IntArray) -> Moments:
        """Return the mean and the variance of each arm's latent value in each row."""
        return predict_mixture(self.groups, self.transform(X), arms)

    def prepare_write(self, rows: ObservationBatch) -> Write:
        """Return the call that adds ``rows`` to the arrays of this model."""
        data = rows.arms, rows.rewards, self.basis.transform(rows.X), rows.weights
        sites = np.zeros((len(rows.arms), 2))
        return bind_compiled(condition_on_rewards, self.groups, self.link, *data, sites)

    def with_rows(self, rows: ObservationBatch) -> Self:
        """Return the posterior after ``rows``, which shares no array that it changes."""
        population, fallback = copy.deepcopy((self.population, self.fallback))
        model = replace(self, population=population, fallback=fallback)
        for start in range(0, len(rows.arms), MAX_BATCH_ROWS):
            columns = (column[start : start + MAX_BATCH_ROWS] for column in rows)
            model.prepare_write(ObservationBatch._make(columns))()
        return model

    def prepare_pseudo_observation(self, arm: int, x: FloatArray) -> Write:
        """Return the call that narrows the widths as if ``arm`` had paid its estimate."""
        mean = self.predict_latent(x[None, None], np.array([arm]))[0].item()
        phi, precision = self.basis.transform(x[None])[0], 1.0
        if self.link.is_binary:
            precision = 2 / np.pi  # the information in a click with probability ½
        return bind_compiled(condition_groups, self.groups, arm, phi, mean, precision)
