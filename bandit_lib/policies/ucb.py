# Exported from chapters/02_regret.ipynb.
# Edit it there, and run `make refresh`.
"""UCB: play the arm with the largest upper confidence bound."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from bandit_lib.core.compilation import jit_inline, jit_step
from bandit_lib.core.types import ArmsLike, Data, FloatArray, RandomState, Seed
from bandit_lib.core.validation import check_half_life, check_positive
from bandit_lib.persistence.declaration import serializable
from bandit_lib.policies.stepwise import Steps, StepwisePolicy


@serializable(
    "state.ucb1",
    pulls="arms >=0",
    mean="arms",
    inverse_sqrt_pulls="arms",
    reward_summary="3",
    reward_range=">=0",
)
class UCB1State(NamedTuple):
    pulls: FloatArray
    mean: FloatArray
    inverse_sqrt_pulls: FloatArray  # cached, so scoring needs no root per arm
    reward_summary: FloatArray  # the count, minimum and maximum of all rewards
    reward_range: float  # 0 selects the observed range


@jit_step
def compute_ucb1_radius(state: UCB1State) -> float:
    """Return the width of an arm that has been played once."""
    summary = state.reward_summary
    reward_count, minimum, maximum = summary[0], summary[1], summary[2]
    scale = state.reward_range or (maximum - minimum if maximum > minimum else 1.0)
    return scale * math.sqrt(2 * math.log(max(reward_count + 1, 2)))


@jit_step
def score_ucb1(state: UCB1State, rng: RandomState, out: FloatArray) -> None:
    radius = compute_ucb1_radius(state)
    for arm in range(len(out)):
        out[arm] = state.mean[arm] + radius * state.inverse_sqrt_pulls[arm]


@jit_step
def update_ucb1(state: UCB1State, arm: int, reward: float, weight: float = 1.0) -> None:
    state.pulls[arm] += weight
    state.mean[arm] += weight * (reward - state.mean[arm]) / state.pulls[arm]
    state.inverse_sqrt_pulls[arm] = 1 / math.sqrt(state.pulls[arm])
    state.reward_summary[0] += weight
    state.reward_summary[1] = min(state.reward_summary[1], reward)
    state.reward_summary[2] = max(state.reward_summary[2], reward)


@serializable(
    "state.variance_ucb",
    pulls="arms >=0",
    mean="arms",
    squared_deviations="arms",
    standard_error="arms",
    inverse_pulls="arms",
    pooled="4",
)
class VarianceUCBState(NamedTuple):
    pulls: FloatArray
    mean: FloatArray
    squared_deviations: FloatArray  # S_a
    standard_error: FloatArray  # √S_a / pulls, cached for scoring
    inverse_pulls: FloatArray  # 1 / pulls, infinite for an arm with none
    pooled: FloatArray  # the count, the mean and S of all rewards, then K


@jit_inline
def update_moments(
    count: float, mean: float, squared_deviations: float, reward: float, weight: float
) -> tuple[float, float, float]:
    """Return the three statistics after Welford's update with ``reward``."""
    deviation, share = reward - mean, weight / (count + weight)
    increment = count * share * deviation**2
    return count + weight, mean + share * deviation, squared_deviations + increment


@jit_step
def update_variance_ucb(
    state: VarianceUCBState, arm: int, reward: float, weight: float = 1.0
) -> None:
    pulls, mean, squared_deviations, standard_error, inverse_pulls, pooled = state
    pooled[3] += pulls[arm] == 0
    pulls[arm], mean[arm], squared_deviations[arm] = update_moments(
        pulls[arm], mean[arm], squared_deviations[arm], reward, weight
    )
    inverse_pulls[arm] = 1 / pulls[arm]
    standard_error[arm] = math.sqrt(squared_deviations[arm]) * inverse_pulls[arm]
    pooled[0], pooled[1], pooled[2] = update_moments(
        pooled[0], pooled[1], pooled[2], reward, weight
    )


@jit_step
def compute_width_factors(state: VarianceUCBState) -> tuple[float, float]:
    """Return the factors of ``standard_error`` and ``inverse_pulls`` in the width."""
    pooled = state.pooled
    pooled_factor = math.sqrt(2 * pooled[2] / pooled[3]) if pooled[2] > 0 else 1.0
    return math.sqrt(math.log(pooled[0] + 1)), pooled_factor


@jit_step
def score_variance_ucb(
    state: VarianceUCBState, rng: RandomState, out: FloatArray
) -> None:
    error_factor, pooled_factor = compute_width_factors(state)
    for arm in range(len(out)):
        out[arm] = (
            state.mean[arm]
            + error_factor * state.standard_error[arm]
            + pooled_factor * state.inverse_pulls[arm]
        )


MIN_PULLS = 1e-30
"""The floor of a discounted pull count, which keeps the widths finite."""


@jit_step
def discount_ucb1(state: UCB1State, factor: float) -> None:
    for arm in range(len(state.pulls)):
        if state.pulls[arm] > 0:
            state.pulls[arm] = max(factor * state.pulls[arm], MIN_PULLS)
            state.inverse_sqrt_pulls[arm] = 1 / math.sqrt(state.pulls[arm])
    state.reward_summary[0] *= factor


@jit_step
def discount_variance_ucb(state: VarianceUCBState, factor: float) -> None:
    pulls, _, squared_deviations, standard_error, inverse_pulls, pooled = state
    for arm in range(len(pulls)):
        if pulls[arm] > 0:
            pulls[arm] = max(factor * pulls[arm], MIN_PULLS)
            squared_deviations[arm] *= factor
            inverse_pulls[arm] = 1 / pulls[arm]
            standard_error[arm] = (
                math.sqrt(squared_deviations[arm]) * inverse_pulls[arm]
            )
    pooled[0] *= factor
    pooled[2] *= factor


@serializable("policy.ucb", half_life=">0")
class UCB(StepwisePolicy):
    """Upper confidence bounds, with no context, for rewards on any scale.

    By default an arm's width is ``(sqrt(S_a ln t) + sqrt(2 S / K)) / pulls``, where
    ``S_a`` and ``S`` are the sums of squared deviations of its own rewards and of all
    rewards, and ``K`` arms have a reward. The units of the rewards do not matter.

    With ``reward_range``, the highest possible reward less the lowest, the policy is
    UCB1, whose width is ``reward_range * sqrt(2 ln t / pulls)``. With
    ``reward_range="observed"`` it is UCB1 with the range of the rewards so far.

    With ``half_life``, a reward's weight halves each time that the policy receives that
    many more rewards, from any arm, so it follows means that drift.

    ``arms``, ``explore`` and ``seed`` are as for `Policy`.

    >>> policy = bl.UCB(["red", "blue"], seed=0)
    >>> policy.update("red", 1.0)
    >>> policy.select()
    'blue'
    """

    state: UCB1State | VarianceUCBState
    _min_retained_arms = 1000
    _half_life: float | None

    def __init__(
        self,
        arms: ArmsLike,
        *,
        reward_range: float | Literal["observed"] | None = None,
        half_life: float | None = None,
        explore: float = 0.0,
        seed: Seed = None,
    ) -> None:
        super().__init__(arms, seed, explore)
        self._half_life = check_half_life(half_life)
        pulls, mean = np.zeros(self.n_slots), np.zeros(self.n_slots)
        infinite = np.full(self.n_slots, np.inf)
        if reward_range is None:
            self.state = VarianceUCBState(
                pulls, mean, mean.copy(), mean.copy(), infinite, np.zeros(4)
            )
        else:
            reward_summary = np.array([0, np.inf, -np.inf])
            self.state = UCB1State(
                pulls, mean, infinite, reward_summary, _check_reward_range(reward_range)
            )

    @property
    def steps(self) -> Steps:  # type: ignore[override]
        """The compiled steps of the rule that ``reward_range`` selected."""
        if isinstance(self.state, UCB1State):
            return Steps(
                score_ucb1,
                update_ucb1,
                accepts_weights=True,
                discount_state=discount_ucb1,
            )
        return Steps(
            score_variance_ucb,
            update_variance_ucb,
            accepts_weights=True,
            discount_state=discount_variance_ucb,
        )

    def _get_half_life(self) -> float | None:
        return self._half_life

    def _compute_estimates(self) -> tuple[FloatArray, FloatArray]:
        state = self.state
        if isinstance(state, UCB1State):
            return state.mean, compute_ucb1_radius(state) * state.inverse_sqrt_pulls
        error_factor, pooled_factor = compute_width_factors(state)
        variance_term = error_factor * state.standard_error
        return state.mean, variance_term + pooled_factor * state.inverse_pulls

    def _add_arm(self, features: Data) -> None:
        initial = {"inverse_sqrt_pulls": np.inf, "inverse_pulls": np.inf}
        extended: dict[str, Any] = {
            name: np.append(values, initial.get(name, 0))
            for name, values in self.state._asdict().items()
            if name not in ("reward_summary", "reward_range", "pooled")
        }
        self.state = self.state._replace(**extended)


def _check_reward_range(reward_range: float | str) -> float:
    """Return ``reward_range`` as a positive float, or 0 for ``"observed"``."""
    if not isinstance(reward_range, str):
        return check_positive(reward_range, "reward_range")
    if reward_range != "observed":
        raise ValueError(
            'reward_range must be a positive number, "observed" or None, '
            f"not {reward_range!r}"
        )
    return 0.0
