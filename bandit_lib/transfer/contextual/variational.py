"""Variational EM for the prior: a mixture of factor analyzers with common loadings.

In units of the noise, a task's weights for arm a are B[:, a]ᵀ(1, z) + e[a]. The factors z
follow a Gaussian mixture, and the own deviations e[a] are independent.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from bandit_lib.core.types import FloatArray, IntArray
from bandit_lib.persistence.declaration import serializable
from bandit_lib.transfer.contextual.basis import FeatureBasis
from bandit_lib.transfer.contextual.mixture import (
    EMPTY_MIXTURE,
    LatentLikelihoods,
    Mixture,
    forecast_weights,
    infer_components,
    infer_latents,
    select_mixture,
    step_mixture,
)
from bandit_lib.transfer.contextual.model import ComponentGroup, create_fallback
from bandit_lib.transfer.contextual.posterior import Components
from bandit_lib.transfer.contextual.regression import (
    solve_heads,
    step_own_variances,
    sum_outer_products,
    whiten_blocks,
)

MAX_FACTORS = 12
SWEEP_COUNT = 5
MIN_EXPLAINED = 0.1
"""A factor is pruned if the rewards explain less than this fraction of its variance."""
MIN_NOISE = 0.02
"""The least noise, as a fraction of the rewards' deviation."""
CURVE_THRESHOLD = 5.0
"""The score statistic, in standard deviations, from which a variable gets a curve."""


@serializable(
    "contextual.parameters",
    noise=">0",
    own_variances="p >0",
    loadings="factors+1 fitted_arms p",
    loading_covariances="factors+1 fitted_arms p p",
    loading_variances="factors+1 arm_inputs+1 p >0",
    curve_variables="* >=0",
)
class Parameters(NamedTuple):
    """The result of one refit, from which the next one starts."""

    noise: float  # as a fraction of the rewards' deviation; 1 for 0/1 rewards
    own_variances: FloatArray
    loadings: FloatArray
    loading_covariances: FloatArray
    loading_variances: FloatArray  # the argument ``variances`` of `solve_heads`
    mixture: Mixture
    curve_variables: IntArray  # for the next refit


class VariationalFit:
    """The working state of one refit. Rows are sorted by arm, and then by task."""

    def __init__(
        self,
        parameters: Parameters,
        data: tuple[IntArray, IntArray, FloatArray, FloatArray],
        Psi: FloatArray,
        effective_count: float | None,
        rng: np.random.Generator,
    ) -> None:
        """``effective_count`` is the total weight, or None if the noise is known to be 1."""
        self.noise, self.own_variances, self.B = parameters[:3]
        self.B_covariances, self.B_variances, self.mixture = parameters[3:6]
        arms, self.tasks, self.Phi, self.y = data
        self.Psi, self.effective_count, self.rng = Psi, effective_count, rng
        self.task_count = int(self.tasks.max()) + 1
        self.blocks = arms * self.task_count + self.tasks
        self.bounds = np.flatnonzero(np.diff(self.blocks, prepend=-1, append=-1))
        starts = arms.searchsorted(np.arange(len(Psi) + 1))
        self.slices = [slice(*pair) for pair in pairwise(starts)]

    def run_sweeps(self) -> LatentLikelihoods:
        """Update all parameters, and return the tasks' likelihoods under them."""
        for sweep in range(SWEEP_COUNT):
            likelihoods = self._compute_likelihoods()
            if len(self.B) > 1:
                self.mixture = step_mixture(self.mixture, likelihoods)[0]
            self._standardize_latents(likelihoods, MIN_EXPLAINED * (sweep > 1))
            self._update_loadings()
            scores = self._update_variances()
            if sweep == 0 and len(self.B) <= min(MAX_FACTORS, self.task_count // 2):
                self._add_factors(scores)
        likelihoods = self._compute_likelihoods()
        if len(self.B) > 1:
            self.mixture = select_mixture(self.mixture, likelihoods, self.rng)
        return likelihoods

    def _project(self, B: FloatArray) -> FloatArray:
        """Return rows × factors: what each row's reward gains from each factor."""
        parts = [self.rows[part] @ B[:, arm].T for arm, part in enumerate(self.slices)]
        return np.concatenate(parts)

    def _compute_likelihoods(self) -> LatentLikelihoods:
        """Whiten the rows, and average each task's log likelihood of z over B."""
        self.rows, self.targets, self.fisher = whiten_blocks(
            self.Phi, self.y / self.noise, self.bounds, self.own_variances
        )
        H = self._project(self.B)
        H[:, 0] -= self.targets
        gram = sum_outer_products(H, H, self.tasks, self.task_count)
        for i in range(1, len(self.B)):
            pairs = zip(self.slices, self.B_covariances[i], strict=True)
            row_variances = np.concatenate(
                [np.vecdot(self.rows[part] @ C, self.rows[part]) for part, C in pairs]
            )
            gram[:, i, i] += np.bincount(self.tasks, row_variances)
        return LatentLikelihoods(gram[:, 1:, 1:], -gram[:, 0, 1:])

    def _standardize_latents(
        self, likelihoods: LatentLikelihoods, min_explained: float
    ) -> None:
        """Infer z, and then center, whiten, rotate and prune it."""
        (precision, shift), (weights, means, covariances) = likelihoods, self.mixture
        z, latent_covariances = infer_latents(self.mixture, likelihoods)
        center, identity = z.mean(axis=0), np.eye(z.shape[1])
        z = z - center
        covariance = z.T @ z / len(z) + latent_covariances.mean(axis=0)
        root = np.linalg.cholesky(covariance + 1e-6 * identity)
        rotation = np.linalg.eigh(root.T @ precision.mean(axis=0) @ root)[1]
        forward = root @ rotation[:, ::-1]
        # The mixture can overstate a null factor, so each is tested under N(0, I).
        system = identity + forward.T @ precision @ forward
        projected_shift = (shift - precision @ center) @ forward
        estimates = np.linalg.solve(system, projected_shift[..., None])
        is_kept = estimates[..., 0].var(axis=0) >= min_explained
        backward = np.linalg.inv(forward)[is_kept]
        change = np.eye(1 + is_kept.sum(), len(self.B))
        change[1:, 1:] = forward[:, is_kept].T
        self.B_variances = np.tensordot(change**2, self.B_variances, 1)
        self.B_covariances = np.tensordot(change**2, self.B_covariances, 1)
        change[0, 1:] = center
        self.B = np.tensordot(change, self.B, 1)
        covariances = backward @ covariances @ backward.T
        self.mixture = Mixture(weights, (means - center) @ backward.T, covariances)
        if not is_kept.any():
            self.mixture = EMPTY_MIXTURE
        self.z = np.column_stack([np.ones(len(z)), z @ backward.T])
        self.z_covariances = np.pad(
            backward @ latent_covariances @ backward.T, ((0, 0), (1, 0), (1, 0))
        )

    def _update_loadings(self) -> None:
        """Solve for the loadings of one factor at a time, given all others."""
        moments = self.z_covariances + self.z[:, :, None] * self.z[:, None]
        rows, H, self.heads = self.rows, self._project(self.B), []
        for i in range(len(self.B)):
            row_moments, H[:, i] = moments[:, i][self.tasks], 0
            fitted = np.einsum("ni,ni->n", H, row_moments)
            residual = self.targets * row_moments[:, 0] - fitted
            grams = [
                rows[part].T * row_moments[part, i] @ rows[part] for part in self.slices
            ]
            cross = [residual[part] @ rows[part] for part in self.slices]
            heads = solve_heads(
                np.array(grams), np.array(cross), self.Psi, self.B_variances[i]
            )
            self.B[i], self.B_covariances[i], self.B_variances[i] = heads[:3]
            self.heads.append(heads)
            H[:, i] = self._project(self.B[i : i + 1])[:, 0]

    def _draw_deviations(self, covariances: FloatArray) -> FloatArray:
        scale = 1 + np.einsum("...ii", covariances)[..., None, None]
        jitter = 1e-9 * scale * np.eye(covariances.shape[-1])
        cholesky_factors = np.linalg.cholesky(covariances + jitter)
        noise = self.rng.normal(size=cholesky_factors.shape[:-1])
        deviations: FloatArray = np.matvec(cholesky_factors, noise)
        return deviations

    def _update_variances(self) -> FloatArray:
        """Update the noise and the own variances, and return each block's residual score."""
        # One posterior draw of B and z gives unbiased expected squared residuals.
        z = self.z + self._draw_deviations(self.z_covariances)
        H = self._project(self.B + self._draw_deviations(self.B_covariances))
        self.residual = self.targets - np.einsum("ni,ni->n", H, z[self.tasks])
        scores: FloatArray = np.add.reduceat(
            self.rows * self.residual[:, None], self.bounds[:-1]
        )
        ratio = 1.0
        if self.effective_count is not None:
            ratio = (self.residual @ self.residual + 1) / (self.effective_count + 1)
            ratio = max(ratio, (MIN_NOISE / self.noise) ** 2)
        gradient = (scores**2).sum(axis=0) / ratio - (self.rows**2).sum(axis=0)
        self.own_variances = step_own_variances(
            self.own_variances, gradient, self.fisher, self.effective_count is None
        )
        self.noise_step = float(np.sqrt(ratio))
        self.noise, self.B = self.noise * self.noise_step, self.B / self.noise_step
        return scores

    def _add_factors(self, scores: FloatArray) -> None:
        """Append the leading principal components of the residual scores as factors."""
        information = np.array(
            [(self.rows[part] ** 2).sum(axis=0) for part in self.slices]
        )
        std, count = np.sqrt((information + 1) / self.task_count), self.task_count
        arms, tasks = np.divmod(self.blocks[self.bounds[:-1]], count)
        table = np.zeros((count, *std.shape))
        table[tasks, arms] = scores / std[arms]
        table, added = table.reshape(count, -1), min(2, MAX_FACTORS + 1 - len(self.B))
        basis = self.rng.normal(size=(count, added))
        for _ in range(10):
            basis = np.linalg.qr(table @ (table.T @ basis))[0]
        projections = (basis.T @ table).reshape(added, *std.shape)
        loadings = projections / std / np.sqrt(2 * count)
        variances = (loadings**2).mean(axis=(1, 2), keepdims=True) + 1e-9
        variances = variances * np.ones(self.B_variances.shape[1:])
        self.B = np.concatenate([self.B, loadings])
        self.B_variances = np.concatenate([self.B_variances, variances])
        self.B_covariances = np.pad(self.B_covariances, ((0, added), *[(0, 0)] * 3))
        weights, means, covariances = self.mixture
        extended = np.array([block_diag(each, np.eye(added)) for each in covariances])
        self.mixture = Mixture(weights, np.pad(means, ((0, 0), (0, added))), extended)

    def select_curves(
        self, basis: FeatureBasis, X: FloatArray, sqrt_precisions: FloatArray
    ) -> IntArray:
        """Return the curves of ``basis``, and the one with the best score test if it passes."""
        numeric = np.flatnonzero(~basis.variables.is_categorical)
        candidates = np.setdiff1d(numeric, basis.curve_variables)
        weighted = self.z[self.tasks] * (sqrt_precisions * self.residual)[:, None]
        statistics, block_count = [], len(self.bounds) - 1
        labels = np.repeat(np.arange(block_count), np.diff(self.bounds))
        block_arms = self.blocks[self.bounds[:-1]] // self.task_count
        arm_starts = np.flatnonzero(np.diff(block_arms, prepend=-1))
        for curve in basis.with_curves(candidates, X).iterate_curve_residuals(X):
            # The variance is clustered by block, whose rows share their own deviation.
            scores = sum_outer_products(weighted, curve, labels, block_count)
            score = np.add.reduceat(scores, arm_starts)
            variance = np.add.reduceat(scores**2, arm_starts)
            null_std = np.sqrt(2 * (variance**2).sum() + 1e-12)
            statistics.append((score**2 - variance).sum() / null_std)
        if max(statistics, default=0) <= CURVE_THRESHOLD:
            return basis.curve_variables
        return np.append(basis.curve_variables, candidates[np.argmax(statistics)])

    def create_groups(
        self, likelihoods: LatentLikelihoods
    ) -> tuple[ComponentGroup, ComponentGroup]:
        """Return the population and the fallback, with the uncertainty of the fit added."""
        inference = infer_components(self.mixture, likelihoods)
        weights, means, covariances = self.mixture
        mean_precision = inference.sum_information() + np.eye(means.shape[1])
        covariances = covariances + np.linalg.inv(mean_precision)
        C = self.B_covariances.sum(axis=0) + np.diag(self.own_variances)
        arrays = (
            C,
            self.B.transpose(1, 0, 2),
            np.column_stack([np.ones(len(means)), means]),
            np.pad(covariances, ((0, 0), (1, 0), (1, 0))),
            np.log(forecast_weights(weights, inference.responsibilities)),
        )
        population = ComponentGroup(
            Components(*(np.array(array, order="C") for array in arrays)),
            np.stack([heads.shared for heads in self.heads], axis=1) / self.noise_step,
            self.own_variances + sum(heads.new_variances for heads in self.heads),
        )
        total = (self.B**2).sum(axis=0).mean(axis=0) + np.einsum("aff->f", C) / len(C)
        return population, create_fallback(self.Psi, total)
