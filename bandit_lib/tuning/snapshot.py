"""What a refit takes and returns."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from bandit_lib.core.types import FloatArray, IntArray
from bandit_lib.features.columns import ColumnType
from bandit_lib.models.tuned_model import TunedModel
from bandit_lib.persistence.declaration import Sizes, require, serializable
from bandit_lib.tuning.additive_fit import TermState
from bandit_lib.tuning.config import Config
from bandit_lib.tuning.replay_buffer import ReplayBuffer


def _check_hyperparameters(state: TuningState, sizes: Sizes) -> None:
    is_flat = all(values.ndim == 1 for values in state.hyperparameters.values())
    require(is_flat, "each structure's hyperparameters must be a vector")


@serializable(
    "tuning_state",
    last_refit=">=0",
    next_refit=">=0",
    half_life=">0",
    min_row_count=">=0",
    check=_check_hyperparameters,
)
@dataclass(frozen=True, eq=False)
class TuningState:
    """The state that is carried between refits."""

    last_refit: int = 0
    next_refit: float = 1.0
    half_life: float = math.inf
    alarm_delay: int = 0  # the rewards after a refit during which alarms are ignored
    error_threshold: float = math.inf  # 1% of the latest held-out errors exceed this
    large_error_count: int = 0  # the errors since the last refit that did
    terms: dict[str, tuple[TermState, ...]] = field(default_factory=dict)
    hyperparameters: dict[str, FloatArray] = field(default_factory=dict)
    next_trials: dict[str, float] = field(default_factory=dict)
    min_row_count: int = 0
    """No refit runs on fewer rows, since the model has learned from rows that are gone."""


class Snapshot(NamedTuple):
    """The argument and the result of a refit."""

    buffer: ReplayBuffer
    model: TunedModel
    state: TuningState


class RefitOptions(NamedTuple):
    """What a refit takes from the policy."""

    column_types: tuple[ColumnType | None, ...]  # of the context, then the arm features
    active_arms: IntArray
    budget: int | None
    half_life: float | None
    config: Config
