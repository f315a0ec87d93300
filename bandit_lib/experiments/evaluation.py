"""Off-policy evaluation: a policy's mean reward, from the log of another policy."""

import contextlib
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from bandit_lib.core import tables
from bandit_lib.core.random_state import create_random_state
from bandit_lib.core.types import Data, Seed
from bandit_lib.core.validation import check_integer, check_scalar
from bandit_lib.experiments import targets
from bandit_lib.experiments.estimators import (
    Estimate,
    FixedPolicyEstimators,
    compute_sample_mean,
    create_estimate,
)
from bandit_lib.experiments.logs import InsufficientDataError
from bandit_lib.experiments.replay import estimate_replay
from bandit_lib.experiments.simulation import clone_agent
from bandit_lib.experiments.support import Support

_FIXED_POLICY_METHODS = {
    "ips": FixedPolicyEstimators.estimate_ips,
    "self_normalised": FixedPolicyEstimators.estimate_self_normalised,
    "doubly_robust": FixedPolicyEstimators.estimate_doubly_robust,
    "shrinkage": FixedPolicyEstimators.estimate_shrinkage,
    "direct": FixedPolicyEstimators.estimate_direct,
}
METHODS = ("replay", *_FIXED_POLICY_METHODS)
_ROLES = {"logged": "logging", "replay": "learning", "direct": "fixed, model only"}

_DIRECT_NOTE = (
    "direct is the reward model's prediction and uses no propensities, so neither it nor "
    "its interval corrects for how the logged arms were selected. If they were drawn "
    "uniformly from n arms, pass propensities=1/n"
)
_UNKNOWN_SLATES_NOTE = (
    "the intervals allow for any correlation between the positions of a slate. To narrow "
    "them, pass slates, which identifies the rows that were shown together"
)


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(Mapping[str, Estimate]):
    """The result of `evaluate`: an `Estimate` for each method name. Prints as a table.

    ``estimates`` holds the same mapping as a dictionary.
    """

    estimates: dict[str, Estimate]
    logged: Estimate
    """The mean reward of the logging policy, for comparison."""
    level: float
    """The confidence level of the intervals."""
    omitted: dict[str, str]
    """The methods that the log could not support, with the reasons."""
    clipped_rows: tuple[int, ...] = ()
    """The indices of the rows whose weights ``"shrinkage"`` clipped, largest first.

    In tables of k positions, position j of row i has the index i × k + j.
    """
    notes: tuple[str, ...] = ()
    """Caveats on the estimates, which are printed below the table."""

    def __getitem__(self, method: str) -> Estimate:
        if method not in self.estimates:
            reason = self.omitted.get(method, f"there are {list(self.estimates)}")
            raise KeyError(f"no estimate named {method!r}: {reason}")
        return self.estimates[method]

    def __iter__(self) -> Iterator[str]:
        return iter(self.estimates)

    def __len__(self) -> int:
        return len(self.estimates)

    def _format_cells(self) -> tables.Cells:
        interval = f"{100 * self.level:g}% interval"
        rows = [("method", "policy", "mean reward", interval, "effective size")]
        for name, estimate in {"logged": self.logged, **self}.items():
            value, low, high = (
                tables.format_number(number, 4) for number in estimate[:3]
            )
            role, size = _ROLES.get(name, "fixed"), estimate.effective_size
            rows.append((name, role, value, f"{low} to {high}", f"{size:,.0f}"))
        return rows

    def _format_notes(self) -> list[str]:
        methods_by_reason: dict[str, list[str]] = {}
        for method, reason in self.omitted.items():
            methods_by_reason.setdefault(reason, []).append(method)
        return [
            f"No {', '.join(methods)}: {reason}."
            for reason, methods in methods_by_reason.items()
        ] + [f"Note: {note}." for note in self.notes]

    def __repr__(self) -> str:
        notes = (textwrap.fill(note, 80) for note in self._format_notes())
        return "\n".join([tables.format_text(self._format_cells()), *notes])

    def _repr_html_(self) -> str:
        notes = (f"<p>{tables.format_code(note)}</p>" for note in self._format_notes())
        return "".join([tables.format_html(self._format_cells()), *notes])


def evaluate(
    policy: Any,
    arms: Data,
    rewards: Data,
    X: Data = None,
    propensities: Data = None,
    *,
    method: str | list[str] | None = None,
    positions: Data = None,
    slates: Data = None,
    allowed: Data = None,
    predictions: Data = None,
    steps: int | None = None,
    runs: int = 1,
    level: float = 0.95,
    seed: Seed = 0,
) -> Evaluation:
    """Estimate the mean reward of ``policy`` from a log, without modifying the policy.

    ``"replay"`` evaluates the policy as it continues to learn. ``"ips"``,
    ``"self_normalised"`` and ``"doubly_robust"`` evaluate it with learning frozen; the
    last usually has the narrowest interval. ``"shrinkage"`` is doubly robust with clipped
    importance weights, and is added when a few weights are extreme. ``"direct"`` is the
    reward model's prediction alone, and is the default if there are no propensities.

    Use rows that the policy was not trained on, or every estimate is biased upward.
    Estimates and intervals are clipped to the range of the logged rewards. A log that
    supports no estimate, such as one with no exploration, raises ``ValueError``.

    A log of slates gives the mean reward per position, by the item-position estimator
    (Li et al., "Offline evaluation of ranking policies with click models", KDD 2018).
    It assumes that an arm's mean reward depends on the context and on its position, but
    not on the other arms of the slate. The intervals allow for correlated rewards within
    a slate. Replay does not apply.

    Parameters
    ----------
    policy
        A policy, or a table of its probabilities: rows × arms, or one row for the whole
        log, labelled by arm unless the arms are 0, 1, 2, …. Any other object needs
        ``probabilities(X)``, which returns such a table, or else ``select(x)``, which is
        sampled once per row. Replay needs ``select`` and ``update``. Such an object
        receives arrays of floats if every column is numeric. Otherwise ``x`` is a dict of
        raw cells, and ``X`` is a copy of the table that was passed here. For slates it
        needs ``probabilities(X, position=j)`` or ``select_top_k(k, x)``. A table has the
        probabilities of each row's position or, for a log of rows × k tables, is an array
        of rows × k × arms or applies to every position.
    arms, rewards, X
        The log, as for ``update_many``. ``X`` may hold raw rows, and may also be rows ×
        arms × features. Rows of pandas objects are matched by index, in the order of
        ``arms``. For slates, ``arms``, ``rewards`` and ``propensities`` may be tables of
        rows × k, as ``decide_top_k`` returns them, with one row of ``X`` for each slate.
    propensities
        The probability of each logged arm, as ``decide`` returns it, or one number.
    method
        One method or a list. By default, those that the log supports.
    positions, slates
        For a flat log of slates: each row's position, counting from 0, and an identifier
        of its slate. Without ``slates``, the intervals allow for any correlation, which
        makes them up to √k times as wide.
    allowed
        The arms that were available: one list, or a list for each row.
    predictions
        Rows × arms of expected rewards, from a model that was not trained on these
        rows. By default, cross-fitted ridge regression, with categories one-hot encoded.
    steps
        The maximum number of rounds in a replay run. By default, replay ends with the
        log or after requesting 30,000 decisions.
    runs
        The number of log segments to replay, each from the policy's current state. With
        one, the interval is for the decisions of that run. With ten or so, it also
        covers the variance between runs, which matters if learning can converge to a
        suboptimal arm.
    level
        The confidence level of the intervals.
    seed
        Seeds the rejection sampling, the cross-fitting folds and the policy's own draws.

    Examples
    --------
    >>> arms, clicks = ["red", "blue"] * 500, [1, 0, 1, 0, 0, 1, 1, 0] * 125
    >>> policy = bl.UCB(["red", "blue"])
    >>> policy.update_many(["red", "blue"], [1, 0])
    >>> result = bl.evaluate(policy, arms, clicks, propensities=0.5)
    >>> result.logged.value, result["ips"].value, result["ips"].effective_size
    (0.5, 0.75, 500.0)
    >>> bl.evaluate({"red": 0.25, "blue": 0.75}, arms, clicks, None, 0.5)["ips"].value
    0.375
    """
    targets.check_policy(policy)
    methods = _select_methods(policy, method, propensities is not None)
    steps = None if steps is None else check_integer(steps, "steps")
    runs = check_integer(runs, "runs")
    if not 0 < (level := check_scalar(level, "level")) < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}")
    critical_value = NormalDist().inv_cdf((1 + level) / 2)
    # Derived generators: sharing a stream with the logging policy would bias the result.
    entropy = int(create_random_state(seed)[0])
    policy_rng, replay_rng, model_rng = (
        np.random.default_rng([index, entropy]) for index in range(3)
    )
    if not targets.is_table(policy):
        policy = clone_agent(policy, policy_rng)
    policy, log = targets.read_policy_and_log(
        policy,
        arms=arms,
        rewards=rewards,
        X=X,
        propensities=propensities,
        positions=positions,
        slates=slates,
        allowed=allowed,
        predictions=predictions,
    )
    if methods != ["direct"]:
        log.check_exploration()
    log.check_rewards_vary()

    if methods != ["replay"]:
        probabilities = targets.compute_probabilities(policy, log)
        fixed = FixedPolicyEstimators(log, probabilities, critical_value, model_rng)
        # If the weights are invalid, each method that needs them is omitted below.
        with contextlib.suppress(InsufficientDataError):
            if method is None and "ips" in methods and fixed.has_extreme_weights():
                methods.append("shrinkage")
    estimates, omitted = {}, {}
    for name in methods:
        try:
            estimates[name] = (
                estimate_replay(policy, log, steps, runs, critical_value, replay_rng)
                if name == "replay"
                else _FIXED_POLICY_METHODS[name](fixed)
            )
        except InsufficientDataError as error:
            omitted[name] = str(error)
            if method is not None or len(omitted) == len(methods):
                raise

    clipped = fixed.find_clipped_rows().tolist() if "shrinkage" in estimates else []
    notes = [fixed.describe_clipping()] if clipped else []
    uses_weights = estimates.keys() - {"replay", "direct"}
    if uses_weights and (note := fixed.describe_missing_mass()):
        notes.append(note)
    if "direct" in estimates:
        notes.append(_DIRECT_NOTE)
    if positions is not None and slates is None:
        notes.append(_UNKNOWN_SLATES_NOTE)
    mean = compute_sample_mean(log.rewards)
    logged = create_estimate(mean, Support(), log, critical_value)
    return Evaluation(estimates, logged, level, omitted, (*clipped,), (*notes,))


def _select_methods(
    policy: Any, method: str | list[str] | None, has_propensities: bool
) -> list[str]:
    learns = not targets.is_table(policy) and all(
        hasattr(policy, name) for name in ("select", "update")
    )
    if method is None:
        if not has_propensities:
            return ["direct"]
        return ["replay"] * learns + ["ips", "self_normalised", "doubly_robust"]
    methods = list(method) if isinstance(method, list | tuple) else [method]
    if not methods or any(name not in METHODS for name in methods):
        raise ValueError(f"method must be one or more of {METHODS}, not {method!r}")
    if "replay" in methods and not learns:
        raise TypeError(
            "replay needs a policy with select and update, but policy is a "
            f"{type(policy).__name__}"
        )
    return methods
