# Exported from chapters/06_kmtl_ucb.ipynb.
# Edit it there, and run `make refresh`.
"""Kernel ridge regression on points (arm, context), with the product kernel."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bandit_lib.core.append_only import AppendOnlyArray
from bandit_lib.core.limits import MAX_EXACT_POINTS
from bandit_lib.core.types import FloatArray, IntArray, Kernel
from bandit_lib.linalg.cholesky import BLOCK_ROWS, Cholesky
from bandit_lib.models.kernels import evaluate_diagonal, evaluate_kernel
from bandit_lib.persistence.declaration import serializable

MAX_BATCH_ENTRIES = 4_000_000
"""The maximum number of kernel values in memory while predicting a batch."""


@serializable(
    "regression.exact",
    similarity="arms arms",
    noise="arms",
    arms="t range(arms)",
    X="t d",
    y="t",
    point_weights="t >0",
)
@dataclass(frozen=True, eq=False)
class KernelRidge:
    """An immutable regression. ``factor`` holds A = K + diag(noise) and the rewards."""

    kernel: Kernel
    similarity: FloatArray
    noise: FloatArray  # the diagonal term of each arm's points, at a weight of 1
    arms: AppendOnlyArray
    X: AppendOnlyArray
    y: AppendOnlyArray
    point_weights: AppendOnlyArray
    factor: Cholesky

    @classmethod
    def create_empty(
        cls, kernel: Kernel, K_Z: FloatArray, ridge: float, feature_count: int
    ) -> Self:
        """Return a regression with no points."""
        points = np.empty(0, np.int64), np.empty((0, feature_count))
        arms, X, y, weights = map(AppendOnlyArray, (*points, np.empty(0), np.empty(0)))
        noise = np.full(len(K_Z), ridge)
        return cls(kernel, K_Z, noise, arms, X, y, weights, Cholesky.create_empty())

    def __len__(self) -> int:
        return len(self.y)

    def compute_covariances(
        self, X: FloatArray, arms: IntArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return k, of shape (rows, arms, t), and each point's prior variance."""
        K_Z, shape = self.similarity, X.shape[:2]  # (rows, 1) or (rows, arms)
        contexts = X.reshape(shape[0] * shape[1], X.shape[2])
        k_X = evaluate_kernel(self.kernel, contexts, self.X.array)
        k = k_X.reshape(*shape, len(self)) * K_Z[arms].take(self.arms.array, axis=1)
        diagonal = evaluate_diagonal(self.kernel, contexts).reshape(shape)
        return k, diagonal * K_Z[arms, arms]

    def solve(self, k: FloatArray, prior: FloatArray) -> FloatArray:
        """Return kᵀA⁻¹y stacked on prior - kᵀA⁻¹k, for each row of ``k``."""
        V = self.factor.whiten(k)
        variance = np.maximum(prior - np.einsum("it,it->i", V, V), 0)
        return np.array([np.einsum("it,t->i", V, self.factor.z.array), variance])

    def predict(self, X: FloatArray, arms: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the means and the variances λs², each of shape (rows, arms)."""
        out = np.empty((2, len(X), len(arms)))
        step = MAX_BATCH_ENTRIES // (len(arms) * (len(self) + 1)) + 1
        for start in range(0, len(X), step):
            k, prior = self.compute_covariances(X[start : start + step], arms)
            solved = self.solve(k.reshape(prior.size, len(self)), prior.ravel())
            out[:, start : start + step] = solved.reshape(2, *prior.shape)
        return out[0], out[1]

    def with_batch(
        self,
        arms: IntArray,
        rewards: FloatArray,
        X: FloatArray,
        weights: FloatArray | None = None,
    ) -> Self:
        """Return the regression with these points added. ``weights`` default to 1."""
        check_point_count(len(self) + len(arms))
        weights = np.ones(len(arms)) if weights is None else weights
        model, step = self, 4 * BLOCK_ROWS
        for start in range(0, len(arms), step):
            rows = slice(start, start + step)
            all_arms, all_X = model.arms.append(arms[rows]), model.X.append(X[rows])
            y = model.y.append(rewards[rows])
            w = model.point_weights.append(weights[rows])
            k_X = evaluate_kernel(self.kernel, X[rows], all_X.array)
            model = replace(model, arms=all_arms, X=all_X, y=y, point_weights=w)
            model = model._update_solver(k_X)
        return model

    def _update_solver(self, k_X: FloatArray) -> Self:
        """Account for the newest points, whose rows of K_X are ``k_X``."""
        return self._extend_factor(k_X, self.similarity)

    def _extend_factor(self, k_X: FloatArray, K_Z: FloatArray) -> Self:
        t, arms = len(self.factor.z), self.arms.array[: k_X.shape[1]]
        rows = k_X * K_Z[arms[t:]].take(arms, axis=1)
        noise = self.noise[arms[t:]] / self.point_weights.array[t : len(arms)]
        corner = rows[:, t:] + np.diag(noise)
        factor = self.factor.append(rows[:, :t], corner, self.y.array[t : len(arms)])
        return replace(self, factor=factor)


def check_point_count(point_count: int) -> None:
    """Raise ValueError if ``point_count`` is too large for an exact model."""
    if point_count > MAX_EXACT_POINTS:
        raise ValueError(
            f"an exact model holds at most {MAX_EXACT_POINTS:,} rewards; "
            "KMTLUCB(..., budget=1000) and AutoKMTL have no such limit"
        )


ARM_ZERO = np.zeros(1, np.int64)


@serializable(
    "regression.independent",
    similarity="arms arms",
    noise="arms",
    template="arms=1 t=*",
    arm_models="arms=1 t=*",
)
@dataclass(frozen=True, eq=False)
class IndependentKernelRidge:
    """One `KernelRidge` per arm, for a diagonal ``similarity``."""

    similarity: FloatArray
    noise: FloatArray
    template: KernelRidge  # has no points
    arm_models: dict[int, KernelRidge]

    def __len__(self) -> int:
        return sum(map(len, self.arm_models.values()))

    def get_arm_model(self, arm: int) -> KernelRidge:
        """Return the regression of ``arm``, in which its index is 0."""
        if arm in self.arm_models:
            return self.arm_models[arm]
        return replace(self.template, similarity=self.similarity[[arm], [arm]][None])

    def predict(self, X: FloatArray, arms: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the means and the variances λs², each of shape (rows, arms)."""
        predictions = [
            self.get_arm_model(arm).predict(X[:, [column % X.shape[1]]], ARM_ZERO)
            for column, arm in enumerate(arms.tolist())
        ]
        mean, variance = np.concatenate(predictions, axis=-1)
        return mean, variance

    def with_batch(
        self,
        arms: IntArray,
        rewards: FloatArray,
        X: FloatArray,
        weights: FloatArray | None = None,
    ) -> Self:
        """Return the regression with these points added. ``weights`` default to 1."""
        check_point_count(len(self) + len(arms))
        weights = np.ones(len(arms)) if weights is None else weights
        models = dict(self.arm_models)
        for arm in sorted(set(arms.tolist())):
            model = replace(self.get_arm_model(arm), noise=self.noise[[arm]])
            rows = arms == arm
            models[arm] = model.with_batch(
                0 * arms[rows], rewards[rows], X[rows], weights[rows]
            )
        return replace(self, arm_models=models)


type Regression = KernelRidge | IndependentKernelRidge


def append_arm(model: Regression, K_Z: FloatArray, ridge: float) -> Regression:
    """Return ``model`` with the arm that is last in ``K_Z`` added."""
    return replace(model, similarity=K_Z, noise=np.append(model.noise, ridge))
