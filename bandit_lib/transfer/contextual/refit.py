"""One refit of the prior: its warm start, its regression data, and the new model."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from bandit_lib.core.limits import check_memory
from bandit_lib.core.types import FloatArray, IntArray
from bandit_lib.features.variables import take_sample
from bandit_lib.transfer.contextual.mixture import EMPTY_MIXTURE
from bandit_lib.transfer.contextual.model import (
    INITIAL_NOISE,
    ObservationBatch,
    TaskModel,
    check_model_size,
)
from bandit_lib.transfer.contextual.posterior import Components
from bandit_lib.transfer.contextual.rewards import RewardLink, condition_on_rewards
from bandit_lib.transfer.contextual.variational import (
    MAX_FACTORS,
    Parameters,
    VariationalFit,
)


def create_parameters(model: TaskModel) -> Parameters:
    """Return parameters with no factors, in the basis of a default ``model``."""
    arm_count, _, p = model.groups[0].loadings.shape
    return Parameters(
        1.0 if model.link.is_binary else INITIAL_NOISE,
        np.full(p, 1 / p),
        np.zeros((1, arm_count, p)),
        np.zeros((1, arm_count, p, p)),
        np.full((1, 1 + model.arm_basis.size, p), 1 / p),
        EMPTY_MIXTURE,
        np.empty(0, np.int64),
    )


def convert_parameters(
    parameters: Parameters, old: FloatArray, new: FloatArray, Psi: FloatArray
) -> Parameters:
    """Express ``parameters`` in a new basis, given the features of rows in both bases.

    A regression of the old features on the new ones follows every change at once: of
    scale, of the order of levels, and of the curves. Arms without loadings get zeros.
    """
    gram = new.T @ new + 1e-6 * len(new) * np.eye(new.shape[1])
    change = np.linalg.solve(gram, new.T @ old)
    shares = change**2 + 1e-3 / old.shape[1]  # a new feature gets the mean variance
    shares /= shares.sum(axis=1, keepdims=True)
    variances = parameters.loading_variances @ shares.T
    if variances.shape[1] != 1 + Psi.shape[1]:
        pooled = variances.mean(axis=1, keepdims=True)
        variances = pooled.repeat(1 + Psi.shape[1], axis=1)
    padding = (0, 0), (0, len(Psi) - parameters.loadings.shape[1]), (0, 0)
    covariances = change @ parameters.loading_covariances @ change.T
    return parameters._replace(
        own_variances=np.exp(shares @ np.log(parameters.own_variances)),
        loadings=np.pad(parameters.loadings @ change.T, padding),
        loading_covariances=np.pad(covariances, (*padding, (0, 0))),
        loading_variances=variances,
    )


def compute_probit_sites(
    prior: TaskModel, rows: ObservationBatch, row_counts: IntArray
) -> FloatArray:
    """Return rows × (target, precision), by two passes of expectation propagation."""
    sites, Phi = np.zeros((len(rows.arms), 2)), prior.basis.transform(rows.X)
    columns = rows.rewards, Phi, rows.weights, sites
    for start, stop in pairwise([0, *row_counts.cumsum()]):
        groups = tuple(Components(*map(np.copy, group)) for group in prior.groups)
        arms = rows.arms[start:stop]
        rewards, features, weights, out = (c[start:stop] for c in columns)
        for _ in range(2):
            condition_on_rewards(
                groups, prior.link, arms, rewards, features, weights, out
            )
    return sites


def refit_prior(
    previous: tuple[TaskModel, Parameters],
    default: TaskModel,
    rows: ObservationBatch,
    row_counts: IntArray,
    Psi: FloatArray,
    rng: np.random.Generator,
) -> tuple[TaskModel, Parameters]:
    """Return the prior and its parameters for consecutive tasks with these ``row_counts``.

    ``default`` is `TaskModel.create_default` for ``rows``. No argument is modified.
    """
    prior, parameters = previous
    basis = default.basis.with_curves(parameters.curve_variables, rows.X)
    check_model_size(len(Psi), basis.size, 3 * (MAX_FACTORS + 1))
    advice = "Use fewer arm features or fewer columns."
    check_memory(
        4 * (Psi.shape[1] * basis.size) ** 2, "The regression on arm features", advice
    )
    sample, link = take_sample(rows.X), RewardLink.fit(rows.rewards, rows.weights)
    features = prior.basis.transform(sample), basis.transform(sample)
    parameters = convert_parameters(parameters, *features, Psi)
    if link.is_binary:
        y, precisions = compute_probit_sites(prior, rows, row_counts).T
        y, effective_count = y + prior.link.offset - link.offset, None
    else:
        y = (rows.rewards.clip(link.low, link.high) - link.offset) / link.scale
        precisions, effective_count = rows.weights, rows.weights.sum()

    order = np.argsort(rows.arms, kind="stable")
    tasks = np.repeat(np.arange(len(row_counts)), row_counts)[order]
    X, sqrt_precisions = rows.X[order], np.sqrt(precisions[order])
    Phi = basis.transform(X) * sqrt_precisions[:, None]
    data = rows.arms[order], tasks, Phi, y[order] * sqrt_precisions
    refit = VariationalFit(parameters, data, Psi, effective_count, rng)
    population, fallback = refit.create_groups(refit.run_sweeps())
    link = link._replace(scale=refit.noise * link.scale)
    prior = replace(
        default, basis=basis, link=link, population=population, fallback=fallback
    )
    loadings = refit.B, refit.B_covariances, refit.B_variances
    curves = refit.select_curves(basis, X, sqrt_precisions)
    return prior, Parameters(
        refit.noise, refit.own_variances, *loadings, refit.mixture, curves
    )
