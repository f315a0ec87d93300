"""The rows to which a model is fitted, and the result of fitting it."""

from typing import NamedTuple

from bandit_lib.core.types import BoolArray, FloatArray, IntArray
from bandit_lib.models.additive import AdditiveModel
from bandit_lib.models.sparse_gp import SparseGaussianProcess


class TrainingData(NamedTuple):
    """Rows in order of arrival, with the context and the arm's features as variables."""

    arms: IntArray
    rewards: FloatArray
    V: FloatArray
    weights: FloatArray
    is_categorical: BoolArray  # for each variable
    is_of_arm: BoolArray  # for each variable: whether it comes from the arm features
    arm_count: int

    def take(self, rows: IntArray | BoolArray | slice) -> TrainingData:
        """Return some of the rows."""
        columns = self.arms[rows], self.rewards[rows], self.V[rows], self.weights[rows]
        return TrainingData(
            *columns, self.is_categorical, self.is_of_arm, self.arm_count
        )


class Candidate[M: AdditiveModel | SparseGaussianProcess](NamedTuple):
    """A fitted model, and its leave-one-out estimate of each row's reward."""

    model: M
    held_out: FloatArray
    leverages: FloatArray
    leverage_sums: tuple[float, float]  # the sums of the rows' leverages and precisions
    amounts: AdditiveModel | None = None


type AnyCandidate = Candidate[AdditiveModel] | Candidate[SparseGaussianProcess]
