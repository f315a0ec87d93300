"""The constants of `AutoKMTL`. Chapter 12 measures what each part contributes."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from bandit_lib.models.additive import ALL, NONE, Term


class Exploration(NamedTuple):
    """The constants of the acquisition rule."""

    bonus: float  # β for an arm of typical width
    jitter: float  # the standard deviation of the noise in β
    growth: float  # of β² with the logarithm of the variance over the typical one
    floor: float  # over √(t + 400), the share of uniform decisions after t rewards


@dataclass(frozen=True)
class Config:
    """One configuration serves all data. A gain is a difference in log evidence."""

    # The additive model.
    linear_gain: float = 0.2
    curve_gain: float = 1.0
    product_gain: float = 3.0  # of a context variable and an arm feature
    pair_gain: float = 5.0
    arm_variance: float = 0.2  # the center of the hyperprior on the arms' intercepts
    bilinear_variance: float = 0.2
    max_new_features: int = 384  # that one pass may propose
    max_features: int = 256
    max_pair_variables: int = 24
    max_head_values: int = 2**20  # arms × own features × `max_features`
    pass_count: int = 2
    mackay_step_count: int = 4
    detects_reward_type: bool = True

    # The Gaussian process, and the choice between models.
    structures: tuple[str, ...] = ("rivals", "separate", "shared")
    max_kernel_rows: int = 16_000
    kernel_margin: float = 1.0  # standard errors by which a kernel must win
    favored_margin: float = 2.0  # or may lose, if in use or with arm features
    multiclass_margin: float = 4.0  # the same for the multiclass model
    label_noise_tolerance: float = 1.25
    trial_growth: float = 4.0  # a rejected structure is retried at this many × the rows
    min_trial_rows: int = 200
    max_trial_rows: int = 1024  # a kernel must first explain a share of so many rows
    min_explained_share: float = 0.05

    # Refits and drift.
    additive_growth: float = 0.3
    kernel_growth: float = 0.4
    late_kernel_growth: float = 1.0  # hyperparameters use a bounded sample of the rows
    change_gain: float = 8.0
    half_life_gain: float = 5.0
    summary_decay_time: float = 4.0  # the decay time of a term's discounted summary
    min_drift_rows: float = 128
    alarm_level: float = 3.5
    min_alarm_delay: int = 128  # in rewards; each consecutive alarm doubles the delay
    change_margin: float = 3.0  # standard errors by which forgetting must help a kernel

    pending_weight: float = 3.0  # the rewards that one pending decision counts for
    additive_exploration: Exploration = Exploration(0.3, 0.3, 0.5, 0.5)  # noqa: RUF009
    kernel_exploration: Exploration = Exploration(0.7, 0.2, 1.0, 0.01)  # noqa: RUF009

    def limit_terms(
        self, sizes: dict[Term, int], max_features: int, head_count: int
    ) -> list[Term]:
        """Take the terms in order, skipping any whose size would exceed a feature limit."""
        kept = []
        own_capacity = self.max_head_values // (head_count * self.max_features) + 1
        for term, size in sizes.items():
            own_size = 0 if term.is_shared else size
            if size <= max_features and own_size <= own_capacity:
                kept.append(term)
                max_features -= size
                own_capacity -= own_size
        return kept

    def get_required_gain(self, term: Term) -> float:
        """Return the gain that a term needs in order to enter the model and stay."""
        if term.first in (NONE, ALL):
            return -math.inf
        if term.second == NONE:
            return self.linear_gain if term.is_linear else self.curve_gain
        return self.product_gain if term.is_linear else self.pair_gain
