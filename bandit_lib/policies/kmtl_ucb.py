# Exported from chapters/06_kmtl_ucb.ipynb.
# Edit it there, and run `make refresh`.
"""KMTL-UCB: optimism with one kernel regression for all arms."""

from typing import NamedTuple

import numpy as np

from bandit_lib.core.limits import check_memory
from bandit_lib.core.transaction import transactional
from bandit_lib.core.types import ArmsLike, Data, FloatArray, IntArray, Kernel, Seed
from bandit_lib.core.validation import (
    check_half_life,
    check_integer,
    check_positive,
    check_scalar,
)
from bandit_lib.models.embeddings import MeanEmbeddings
from bandit_lib.models.iterative_ridge import IterativeKernelRidge
from bandit_lib.models.kernel_ridge import KernelRidge
from bandit_lib.models.kmtl import KMTLConfig, KMTLModel
from bandit_lib.models.pruning import compute_pruned_scores
from bandit_lib.persistence.declaration import serializable
from bandit_lib.policies.kernel_policy import KernelPolicy, check_kernel


class PrunedUpperBound(NamedTuple):
    """An `Acquisition` with the argmax of mean + ``bonus`` × width."""

    bonus: float
    is_pooled: bool

    def compute_scores(
        self, model: KMTLModel, X: FloatArray, arms: IntArray
    ) -> FloatArray:
        if self.is_pooled and X.shape[1] == 1:
            return np.zeros((len(X), len(arms)))  # pooled arms with one context all tie
        scale = self.bonus / model.ridge**0.5
        return compute_pruned_scores(model.regression, X, arms, scale)


@serializable("policy.kmtl_ucb")
class KMTLUCB(KernelPolicy):
    """KMTL-UCB as Deshmukh, Dogan and Scott (2017) give it, on the raw inputs.

    It plays the largest mean + ``bonus`` × width. No constants suit all data, so the
    first four arguments are required; `AutoKMTL` needs none.

    ``arms``, ``explore`` and ``seed`` are as for `Policy`.

    Parameters
    ----------
    kernel
        `RBF`, `Matern`, `Linear`, or any function ``(X, Y) -> matrix``.
    similarity
        ``"independent"``, ``"pooled"``, ``"estimated"``, one number for every pair of
        arms, a kernel over ``arm_features``, or a matrix (which takes no new arm).
    ridge, bonus
        λ and β. The width has a factor λ^-½.
    weighted
        Weight each reward by 1 / its arm's pulls, as the paper's experiments do. The
        widths then stop shrinking, and regret can grow linearly.
    budget
        The maximum point count. Up to that many rewards the model is exact; then time
        and memory stop growing. From there on an estimated similarity stays fixed, and
        weights are renewed at each compression. With None, it is exact to 20,000 rewards
        (16,000 if weighted or estimated), and raises beyond that.
    half_life
        The number of rewards after which a reward's weight has halved, for means that
        drift. Weights fall in about four steps per half-life, each of which refactors
        the model. A point is dropped once its weight is below 0.001, so the model holds
        about 10 × ``half_life`` points.
    embedding, similarity_gamma, estimate_every
        For ``"estimated"``: the kernel that embeds contexts (by default ``kernel``), γ_z,
        and the rows between estimates. The authors use 100 and 1.

    Examples
    --------
    >>> policy = bl.KMTLUCB(
    ...     [10, 20, 80], kernel=bl.RBF(1), ridge=0.1, bonus=0.3,
    ...     similarity=bl.RBF(0.001), arm_features=[10, 20, 80],
    ... )
    >>> policy.update(10, 1.0, [0.5])
    >>> policy.predict([0.5]).mean.round(2)
    array([0.91, 0.82, 0.01])
    """

    _bonus: float
    _config: KMTLConfig
    _model: KMTLModel

    def __init__(
        self,
        arms: ArmsLike,
        *,
        kernel: Kernel,
        similarity: Data,
        ridge: float,
        bonus: float,
        arm_features: Data = None,
        weighted: bool = False,
        budget: int | None = None,
        half_life: float | None = None,
        embedding: Kernel | None = None,
        similarity_gamma: float = 100.0,
        estimate_every: int = 1,
        explore: float = 0.0,
        seed: Seed = None,
    ) -> None:
        super().__init__(arms, seed, explore)
        self._set_kernels(kernel, similarity, arm_features, ridge)
        self.bonus = bonus
        if embedding is not None and not self._similarity.is_estimated:
            raise ValueError('embedding is used only with similarity="estimated"')
        self._config = config = KMTLConfig(
            bool(check_scalar(weighted, "weighted", 0, 1)),
            None if budget is None else check_integer(budget, "budget", 2),
            None if embedding is None else check_kernel(embedding, "embedding"),
            check_positive(similarity_gamma, "similarity_gamma"),
            check_integer(estimate_every, "estimate_every"),
            check_half_life(half_life),
        )
        check_memory(9 * (config.budget or 0) ** 2, "This budget", "Use a smaller one.")

    def _create_model(self, feature_count: int) -> KMTLModel:
        config, is_estimated = self._config, self._similarity.is_estimated
        cls = IterativeKernelRidge if config.weighted or is_estimated else KernelRidge
        # One budget serves all arms, even if they are independent.
        regression = self._create_regression(cls, feature_count, not config.budget)
        embeddings = (
            MeanEmbeddings.create_empty(feature_count) if is_estimated else None
        )
        pull_counts = np.zeros(self.n_slots)
        return KMTLModel(config, self._ridge, regression, pull_counts, embeddings)

    @property
    def bonus(self) -> float:
        """β. It may be assigned."""
        return self._bonus

    @bonus.setter
    @transactional
    def bonus(self, bonus: float) -> None:
        self._bonus = check_scalar(bonus, "bonus", low=0)

    def _get_acquisition(self) -> PrunedUpperBound:
        return PrunedUpperBound(self.bonus, is_pooled=self._similarity.rho == 1)

    def _get_similarity_matrix(self) -> FloatArray:
        if self._model is None:
            return self._similarity.matrix
        return self._model.regression.similarity
