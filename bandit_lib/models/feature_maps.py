"""Feature maps: the vectors φ in which a Bayesian linear model is linear."""

from typing import Any, Protocol

from bandit_lib.core.types import FloatArray, IntArray
from bandit_lib.persistence.declaration import Sizes, require


class FeatureMap(Protocol):
    """An immutable map from an encoded context, and possibly an arm, to features."""

    @property
    def is_shared(self) -> bool:
        """Whether φ depends on the arm, so that one weight vector serves all arms."""

    def transform(self, X: FloatArray, arms: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return φ for each row of ``X``, and the prior variance that φ leaves out.

        A shared map takes the arm of each row. Other maps ignore ``arms``.
        """


def check_head_count(model: Any, sizes: Sizes) -> None:
    """Raise ValueError unless a loaded model has the heads that its feature map needs."""
    # An estimator in a `TunedModel` numbers its arms itself.
    arm_count = sizes["arms"] if "arms" in sizes else model.arm_count  # noqa: SIM401
    require(arm_count >= 0, "the model lacks the head of the prior")
    expected = 1 if model.feature_map.is_shared else arm_count + 1
    require(sizes["heads"] == expected, f"the model must have {expected} heads")
