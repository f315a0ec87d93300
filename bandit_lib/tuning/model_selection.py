"""Selecting `AutoKMTL`'s model, as a pure function of a snapshot of its rewards."""

import copy
import math
from dataclasses import replace

import numpy as np

from bandit_lib.core.types import FloatArray
from bandit_lib.features.columns import ColumnType
from bandit_lib.features.variables import (
    Variables,
    compute_central_range,
    iterate_sorted_values,
)
from bandit_lib.models.additive import AdditiveModel
from bandit_lib.models.likelihoods import GaussianLikelihood, RewardSupport
from bandit_lib.models.sparse_gp import SparseGaussianProcess
from bandit_lib.models.tuned_model import TunedModel
from bandit_lib.tuning.additive_fit import fit_additive_model
from bandit_lib.tuning.candidates import CandidateFitter
from bandit_lib.tuning.config import Config
from bandit_lib.tuning.drift import find_drop
from bandit_lib.tuning.snapshot import RefitOptions, Snapshot, TuningState
from bandit_lib.tuning.training_data import AnyCandidate, TrainingData

ALARM_ROWS = 4096
"""The latest rows, by which a model's errors and the level of the rewards are judged."""
LATEST_ROWS = 128
KERNEL_STRUCTURES = "separate", "shared"


def compute_advantage(
    rewards: FloatArray,
    weights: FloatArray,
    candidate: AnyCandidate,
    reference: AnyCandidate,
    margin: float,
) -> float:
    """Return the gain in leave-one-out squared error, plus ``margin`` standard errors.

    A policy's own log is mostly repeats of the best arms, on which any model does well.
    So each weight is multiplied by the row's leverage, which is small where rows are dense.
    All arrays end with the latest row.
    """
    n = min(len(candidate.held_out), len(reference.held_out))
    span, models = np.ptp(rewards) or 1, (reference, candidate)
    errors = [((rewards[-n:] - model.held_out[-n:]) / span) ** 2 for model in models]
    leverages = candidate.leverages[-n:] + reference.leverages[-n:]
    gains = weights[-n:] * leverages * (errors[0] - errors[1])
    return float(gains.sum() + margin * np.linalg.norm(gains))


def get_structure(estimator: AdditiveModel | SparseGaussianProcess) -> str:
    """Return "rivals", "additive", "shared" or "separate"."""
    if estimator.likelihood.outcomes:
        return "rivals"
    if isinstance(estimator, AdditiveModel):
        return "additive"
    return "shared" if estimator.feature_map.is_shared else "separate"


def _clip_outliers(data: TrainingData) -> TrainingData:
    """Clip the rewards around their median, at each arm's own threshold."""
    center = np.full(len(data.arms), np.median(data.rewards))
    limits = (
        GaussianLikelihood()
        .fit(data.arms, data.rewards, center, data.weights)
        .thresholds[data.arms]
    )
    return data._replace(rewards=data.rewards.clip(center - limits, center + limits))


def _try_kernel(
    fitter: CandidateFitter, structure: str, data: TrainingData, is_incumbent: bool
) -> AnyCandidate | None:
    """Fit a kernel, unless it explains too little of the latest rows to be worth its cost."""
    config = fitter.config
    sample = data.take(slice(-fitter.config.max_trial_rows, None))
    if is_incumbent or len(data.arms) == len(sample.arms):
        return fitter.fit_kernel(structure, data)
    if not np.ptp(sample.rewards):
        return None
    errors = sample.rewards - fitter.fit_kernel(structure, sample).held_out
    span = np.ptp(data.rewards)
    is_promising = np.mean((errors / span) ** 2) < (
        1 - config.min_explained_share
    ) * np.var(sample.rewards / span)
    return fitter.fit_kernel(structure, data) if is_promising else None


def _select_candidate(
    fitter: CandidateFitter, due: list[str], incumbent: str, may_forget: bool
) -> tuple[CandidateFitter, AnyCandidate]:
    """Return the best candidate, and the fitter that holds its training rows.

    Misspecification of the additive model can be detected as drift, so a discounted fit
    is compared with the kernel models of all the rows.
    """
    config, additive_fitter = fitter.config, copy.copy(fitter)
    if fitter.is_drifting:
        fitter = fitter.with_all_rows()
    multiclass = fitter.fit_multiclass() if "rivals" in due else None
    if multiclass and "additive" not in due:
        return fitter, multiclass
    additive, has_dropped_rows = additive_fitter.fit_additive(may_forget)
    if has_dropped_rows:
        multiclass = multiclass if "rivals" in due else fitter.fit_multiclass()
        due = list(config.structures)
    data = fitter.data.take(slice(-config.max_kernel_rows, None))
    weights = additive_fitter.data.weights  # a discounted model ignores the old rows
    if multiclass and (
        compute_advantage(
            data.rewards, weights, multiclass, additive, config.multiclass_margin
        )
        >= 0
    ):
        return fitter, multiclass
    event_count = np.count_nonzero(data.rewards != np.median(data.rewards))
    if event_count < 4 + config.min_explained_share * len(data.arms):
        return additive_fitter, additive
    best: AnyCandidate = additive
    data, best_fitter = _clip_outliers(data), additive_fitter
    for structure in KERNEL_STRUCTURES:
        if structure not in due or not np.ptp(data.rewards):
            continue
        if candidate := _try_kernel(fitter, structure, data, structure == incumbent):
            # No row shows what a challenger predicts about the arms that the incumbent
            # avoided, or what arm features predict about arms that were rarely played.
            is_favored = structure == incumbent or (
                structure == "shared" and data.is_of_arm.any()
            )
            margin = config.favored_margin if is_favored else -config.kernel_margin
            weights = best_fitter.data.weights
            if compute_advantage(data.rewards, weights, candidate, best, margin) > 0:
                best_fitter, best = fitter, candidate
    return best_fitter, best


def _detect_change(
    fitter: CandidateFitter, best: AnyCandidate, new_count: int
) -> CandidateFitter | None:
    """Return a fitter of the newest rows, if the rewards dropped there and a kernel
    predicts them better without the earlier rows.
    """
    structure, rewards = get_structure(best.model), fitter.data.rewards
    if structure == "additive":
        return None
    score, count = find_drop(rewards[-ALARM_ROWS:], 2 * new_count)
    if score <= fitter.config.alarm_level:
        return None
    count = max(count, int(np.argmax(rewards[::-1] != rewards[-1])) + 1)
    recent = copy.copy(fitter)
    recent.hyperparameters = dict(fitter.hyperparameters)
    recent.load_rows(fitter.buffer.take_latest(count))
    challenger = recent.fit_kernel(structure, recent.data)
    margin = -fitter.config.change_margin
    advantage = compute_advantage(
        rewards, recent.data.weights, challenger, best, margin
    )
    return recent if advantage > 0 else None


def _has_new_contexts(data: TrainingData) -> bool:
    """Return True if many of the latest rows lie outside the usual range of a variable.

    Their errors then are no evidence of concept drift.
    """
    for j, values in enumerate(iterate_sorted_values(data.V)):
        if len(values):
            latest = data.V[-LATEST_ROWS:, j]
            low, high = compute_central_range(values)
            if np.mean(np.abs(latest - (low + high) / 2) > 0.75 * (high - low)) > 0.25:
                return True
    return False


def _create_model(fitter: CandidateFitter, candidate: AnyCandidate) -> TunedModel:
    estimator, held_out, _, (leverage, precision), amounts = candidate
    data = fitter.data
    if len(held_out) < len(data.arms):
        estimator = estimator.with_batch(*data.take(slice(-len(held_out)))[:4])
    # A head's weights divide its rewards' information among them.
    head_count = 1 if estimator.feature_map.is_shared else len(np.unique(data.arms))
    information = (
        precision / data.weights[-len(held_out) :].sum() / max(leverage / head_count, 1)
    )
    return replace(
        fitter.previous,
        variables=fitter.variables,
        heads=fitter.heads[:-1],
        support=fitter.support,
        estimator=estimator,
        amounts=amounts,
        typical_variance=max(leverage / precision, 1e-100),
        information=float(fitter.config.pending_weight * information),
    )


def select_model(
    snapshot: Snapshot, options: RefitOptions, is_alarm: bool, seed: int
) -> Snapshot:
    """Return the snapshot after a refit. No argument is modified."""
    fitter = CandidateFitter(snapshot, options, seed)
    config = options.config
    state = snapshot.state
    now = snapshot.buffer.reward_count
    row_count = len(fitter.ages)
    incumbent = get_structure(snapshot.model.estimator)
    due = [
        structure
        for structure in ("additive", *config.structures)
        if structure == incumbent
        or is_alarm
        or now >= state.next_trials.get(structure, 0)
    ]
    may_forget = not (options.half_life or _has_new_contexts(fitter.data))
    fitter, best = _select_candidate(
        fitter, due, incumbent, may_forget and incumbent != "rivals"
    )
    if may_forget and (recent := _detect_change(fitter, best, now - state.last_refit)):
        all_structures = ["additive", *config.structures]
        fitter, best = _select_candidate(recent, all_structures, "additive", True)

    held_out = best.held_out[-ALARM_ROWS:]
    errors = np.abs(fitter.data.rewards[-len(held_out) :] - held_out)
    delay = (config.trial_growth - 1) * row_count * (row_count > config.min_trial_rows)
    trials = state.next_trials | dict.fromkeys(due, float(now + delay))
    growth = config.additive_growth
    if not isinstance(best.model, AdditiveModel):
        is_late = row_count >= config.max_trial_rows
        growth = config.late_kernel_growth if is_late else config.kernel_growth
    threshold = max(
        np.quantile(errors, 0.99), 2 * np.linalg.norm(errors) / len(errors) ** 0.5
    )
    effective_count = min(fitter.ages[0] + 1, fitter.half_life / math.log(2))
    interval = max(min(growth * effective_count, fitter.buffer.capacity / 2), 4)
    state = TuningState(
        last_refit=now,
        next_refit=float(now + interval),
        half_life=fitter.half_life,
        alarm_delay=max(2 * state.alarm_delay, config.min_alarm_delay) * is_alarm,
        error_threshold=float(threshold),
        terms=fitter.terms,
        hyperparameters=fitter.hyperparameters,
        # After a change, every structure competes again.
        next_trials=trials if len(fitter.ages) >= row_count / 2 else {},
    )
    return Snapshot(fitter.buffer, _create_model(fitter, best), state)


def create_initial_model(
    column_types: tuple[ColumnType | None, ...],
    arm_features: FloatArray,
    config: Config,
) -> TunedModel:
    """Return a model with no rewards, in which each arm has only an intercept."""
    X = np.full((1, len(column_types)), np.nan)
    variables, arms = Variables.fit(column_types, X), np.zeros(1, np.int64)
    columns = arms, np.zeros(1), variables.transform(X), np.full(1, 1e-12)
    data = TrainingData(*columns, variables.is_categorical, variables.columns < 0, 1)
    fit, _ = fit_additive_model(data, GaussianLikelihood(), None, (), 0, config)
    heads = np.full(len(arm_features), -1)
    return TunedModel(variables, arm_features, heads, RewardSupport(), fit.model)
