"""Fitting an additive model: linearize, propose terms, and maximize the evidence."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bandit_lib.core.types import BoolArray, FloatArray, IntArray
from bandit_lib.features.binning import Binning
from bandit_lib.models.additive import (
    ALL,
    NONE,
    AdditiveFeatureMap,
    AdditiveModel,
    Term,
    compute_design,
    list_features,
)
from bandit_lib.models.likelihoods import Likelihood, Moments
from bandit_lib.persistence.declaration import serializable
from bandit_lib.tuning.config import Config
from bandit_lib.tuning.evidence import (
    GramMatrices,
    Posterior,
    solve_posterior,
    summarize_weights,
)
from bandit_lib.tuning.screening import Residuals, screen_terms
from bandit_lib.tuning.training_data import Candidate, TrainingData

CHUNK_ROWS = 8192
OWN_INTERCEPT, SHARED_INTERCEPT = Term(), Term(is_shared=True)
BILINEAR = Term(ALL, ALL, True, True)


@serializable(
    "additive_term_state",
    variance=">0",
    summary="3",
    credit="3",
    keys={"discounted_summary": "credit"},
)
class TermState(NamedTuple):
    """A term's prior variance, and the `summarize_weights` sums that support it."""

    term: Term
    variance: float
    summary: FloatArray
    discounted_summary: FloatArray  # the same sums from rows that have been forgotten


class _Layout:
    """The features of some terms. A term that is both own and shared is computed once."""

    def __init__(
        self, binning: Binning, is_of_arm: BoolArray, terms: list[Term]
    ) -> None:
        ordered = sorted(terms, key=lambda term: term.is_shared)
        blocks = {t[:3]: list_features(binning, is_of_arm, [t]) for t in ordered}
        starts = dict(
            zip(blocks, np.cumsum([0, *map(len, blocks.values())]), strict=False)
        )
        self.features = np.concatenate(list(blocks.values()))
        self.indices = {t: starts[t[:3]] + np.arange(len(blocks[t[:3]])) for t in terms}
        self.own_count = sum(len(self.indices[t]) for t in terms if not t.is_shared)

    def select(
        self, variances: dict[Term, float], is_shared: bool
    ) -> tuple[IntArray, FloatArray]:
        """Return the indices and the prior variances of the own or the shared features."""
        terms = [term for term in variances if term.is_shared == is_shared]
        indices = [self.indices[term] for term in terms]
        return np.concatenate(indices), np.repeat(
            [variances[t] for t in terms], list(map(len, indices))
        )

    def solve(self, grams: GramMatrices, variances: dict[Term, float]) -> Posterior:
        """Return the posterior under the terms of ``variances``."""
        (own, own_prior), (shared, shared_prior) = (
            self.select(variances, s) for s in (False, True)
        )
        return solve_posterior(grams, own, shared, own_prior, shared_prior)


def _iterate_designs(
    data: Residuals, features: IntArray
) -> Iterator[tuple[int, slice, FloatArray]]:
    """Yield a head, some of its rows and their features, in bounded memory."""
    for start in range(0, len(data.linear), CHUNK_ROWS):
        rows = slice(start, start + CHUNK_ROWS)
        design = compute_design(
            data.linear[rows], data.bins[:, rows].copy(), data.binning.bases, features
        )
        bounds = np.clip(data.bounds, start, start + len(design))
        for head in np.flatnonzero(np.diff(bounds)).tolist():
            first, stop = bounds[head : head + 2].tolist()
            yield head, slice(first, stop), design[first - start : stop - start]


def _compute_grams(
    data: Residuals, layout: _Layout, targets: FloatArray
) -> GramMatrices:
    head_count, p, q = len(data.bounds), len(layout.features), layout.own_count
    grams = GramMatrices(
        np.zeros((head_count, q, p)), np.zeros((p, p)), np.zeros((head_count, p))
    )
    roots = np.sqrt(data.precisions)
    for head, rows, design in _iterate_designs(data, layout.features):
        design *= roots[rows, None]
        gram = design.T @ design
        grams.heads[head] += gram[:q]
        grams.total[:] += gram
        grams.moments[head] += (targets[rows] * roots[rows]) @ design
    return grams


def _update_variances(
    posterior: Posterior,
    layout: _Layout,
    variances: dict[Term, float],
    discounted_summaries: dict[Term, FloatArray],
    config: Config,
) -> dict[Term, TermState]:
    """Take one of MacKay's fixed-point steps."""
    states, means = {}, (posterior.own_weights, posterior.shared_weights)
    for is_shared, posterior_variances in enumerate(posterior.compute_variances()):
        prior = layout.select(variances, bool(is_shared))[1]
        sums, start = summarize_weights(means[is_shared], posterior_variances, prior), 0
        for term in (term for term in variances if term.is_shared == is_shared):
            stop = start + len(layout.indices[term])
            summary, start = sums[:, start:stop].sum(axis=1), stop
            discounted_summary = discounted_summaries.get(term, np.zeros(3))
            square_sum, degrees_of_freedom, _ = (summary + discounted_summary).tolist()
            variance = min(max(square_sum / max(degrees_of_freedom, 1e-9), 1e-8), 30)
            if term.first == NONE:  # a hyperprior keeps the arms distinct
                own = (square_sum + 2 * config.arm_variance) / (degrees_of_freedom + 2)
                variance = variances[term] if is_shared else own
            elif term == BILINEAR:
                center = config.bilinear_variance / len(layout.indices[term])
                variance = (square_sum + 2 * center) / (degrees_of_freedom + 2)
            states[term] = TermState(term, variance, summary, discounted_summary)
    return states


def _prune_terms(
    states: dict[Term, TermState],
    layout: _Layout,
    may_prune: bool,
    head_count: int,
    config: Config,
) -> dict[Term, TermState]:
    """Drop the worse half of the terms below their required gain, and any over the limits."""
    margins = {
        t: s.summary[2] + s.discounted_summary[2] - config.get_required_gain(t)
        for t, s in states.items()
    }
    failing = sorted(
        (t for t in states if margins[t] < 0 and may_prune), key=margins.__getitem__
    )
    sizes = {
        t: len(layout.indices[t])
        for t in states.keys() - failing[: (len(failing) + 1) // 2]
    }
    ranked = sorted(sizes, key=lambda t: (-margins[t] / sizes[t], t))
    kept = set(
        config.limit_terms(
            {t: sizes[t] for t in ranked}, config.max_features, head_count
        )
    )
    return {term: state for term, state in states.items() if term in kept}


def _list_arm_terms(
    binning: Binning, is_of_arm: BoolArray, config: Config
) -> dict[Term, float]:
    """Return the terms of the arm features, which tests with per-arm intercepts cannot find."""
    size = len(list_features(binning, is_of_arm, [BILINEAR]))
    has_bilinear = 0 < size <= config.max_features // 2
    variances = {BILINEAR: config.bilinear_variance / size} if has_bilinear else {}
    variables = np.flatnonzero(is_of_arm & (binning.ranks > 0)).tolist()
    return variances | {
        Term(j, NONE, k, True): 0.1 for j in variables for k in (True, False)
    }


def _predict_training_rows(
    data: Residuals, features: IntArray, posterior: Posterior, with_variances: bool
) -> Moments:
    """Return each row's latent value less the prior mean, and its variance or 0."""
    means, variances = np.zeros((2, len(data.linear)))
    q = posterior.own_weights.shape[1]
    for head, rows, design in _iterate_designs(data, features):
        means[rows] = (
            design @ np.r_[posterior.own_weights[head], posterior.shared_weights]
        )
        if with_variances:
            own = design[:, :q]
            sensitivity = design[:, q:] - own @ posterior.couplings[head]
            variances[rows] = np.vecdot(own @ posterior.own_covariances[head], own)
            variances[rows] += np.vecdot(
                sensitivity @ posterior.shared_covariance, sensitivity
            )
    return means, variances


def fit_additive_model(
    data: TrainingData,
    likelihood: Likelihood,
    previous_means: FloatArray | None,
    previous_terms: tuple[TermState, ...],
    forgotten: float,
    config: Config,
) -> tuple[Candidate[AdditiveModel], tuple[TermState, ...]]:
    """Return a fit and its terms, starting from an earlier fit's terms and predictions.

    ``forgotten`` is the share of the earlier fit's weight that has since decayed.
    """
    order = np.argsort(data.arms, kind="stable")
    arms, rewards, V, weights = data.take(order)[:4]
    y = likelihood.standardize(rewards)
    binning = Binning.fit(data.V, data.is_categorical)
    binned = (
        binning,
        *binning.transform(V),
        np.searchsorted(arms, np.arange(data.arm_count + 1)),
    )
    prior_mean = likelihood.compute_prior_mean(y, weights)
    latent = np.full(len(y), prior_mean)
    if previous_means is not None:
        latent = likelihood.compute_latent(
            likelihood.standardize(previous_means[order])
        )
    previous_terms = tuple(
        s
        for s in previous_terms
        if len(list_features(binning, data.is_of_arm, [s.term]))
    )
    variances = {OWN_INTERCEPT: config.arm_variance, SHARED_INTERCEPT: 4.0}
    variances |= {state.term: state.variance for state in previous_terms}
    decay = math.exp(-forgotten / config.summary_decay_time) * (forgotten > 0)
    discounted_summaries = {
        s.term: decay * (s.discounted_summary + forgotten * s.summary)
        for s in previous_terms
    }

    pass_count = config.pass_count + (previous_means is None)
    for pass_index in range(pass_count):
        likelihood = likelihood.fit(arms, y, latent, weights)
        targets, precisions = likelihood.linearize(arms, y, latent)
        precisions = precisions * weights
        # The score tests allow each arm an intercept.
        gradients = precisions * (targets - latent)
        gradients -= (
            precisions
            * np.bincount(arms, gradients)[arms]
            / np.bincount(arms, precisions)[arms]
        )
        residuals = Residuals(*binned, gradients, precisions)
        variances |= screen_terms(
            residuals, variances, data.is_of_arm, pass_index == 0, config
        )
        if pass_index == 0:
            variances = _list_arm_terms(binning, data.is_of_arm, config) | variances
        layout = _Layout(binning, data.is_of_arm, list(variances))
        grams = _compute_grams(residuals, layout, targets - prior_mean)
        posterior = layout.solve(grams, variances)
        for step in range(config.mackay_step_count):
            states = _update_variances(
                posterior, layout, variances, discounted_summaries, config
            )
            states = _prune_terms(states, layout, step > 0, len(grams.heads), config)
            variances = {term: state.variance for term, state in states.items()}
            posterior = layout.solve(grams, variances)
        own, shared = (
            layout.select(variances, is_shared)[0] for is_shared in (False, True)
        )
        features, q = layout.features[np.concatenate([own, shared])], len(own)
        is_last = pass_index == pass_count - 1
        means, row_variances = _predict_training_rows(
            residuals, features, posterior, is_last
        )
        latent, leverages = prior_mean + means, precisions * row_variances

    own_grams = grams.heads[:, own[:, None], own]
    precision = own_grams + np.diag(1 / layout.select(variances, False)[1])
    factors = np.pad(
        np.tril(np.linalg.inv(np.linalg.cholesky(precision))), ((0, 0), (0, 1), (0, 1))
    )
    factors = np.ascontiguousarray(factors)
    factors[:, q, q] = 1e-12  # the weight of the shared terms' sum is known
    model = AdditiveModel(
        AdditiveFeatureMap(binning, features, posterior.shared_weights),
        likelihood,
        prior_mean,
        factors,
        np.pad(posterior.own_weights, ((0, 0), (0, 1)), constant_values=1),
        posterior.shared_covariance,
        posterior.couplings,
    )
    sums = float(np.vdot(own_grams, posterior.own_covariances)), float(precisions.sum())
    held_out = targets - (targets - latent) / np.maximum(1 - leverages, 1e-9)
    held_out = likelihood.offset + likelihood.scale * likelihood.compute_mean(held_out)
    inverse = np.argsort(order)
    fit = Candidate(model, held_out[inverse], leverages[inverse], sums)
    return fit, tuple(states.values())
