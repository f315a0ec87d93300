"""An additive model, in which each arm's weights are shared weights plus its own."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bandit_lib.core.compilation import jit, jit_nogil, jit_simd
from bandit_lib.core.types import BoolArray, FloatArray, IntArray
from bandit_lib.features.binning import Binning, find_bins, standardize_clipped
from bandit_lib.models.bayesian_linear import BayesianLinearModel
from bandit_lib.models.likelihoods import Moments
from bandit_lib.persistence.declaration import Sizes, require, serializable

NONE, ALL = -1, -2


def _check_term(term: Term, sizes: Sizes) -> None:
    is_valid = (term.first == ALL) == (term.second == ALL)
    require(is_valid, f"first and second must both be {ALL}, or neither")


@serializable("additive_term", first=f">={ALL}", second=f">={ALL}", check=_check_term)
class Term(NamedTuple):
    """The intercept, one variable's effect, or the interaction of two variables.

    With `ALL` for both, it is the product of every context variable and every arm feature.
    """

    first: int = NONE
    second: int = NONE
    is_linear: bool = True  # otherwise it is a curve, or a product of two curves
    is_shared: bool = False  # whether all arms have the same weights


def list_features(
    binning: Binning, is_of_arm: BoolArray, terms: Iterable[Term]
) -> IntArray:
    """Return a row for each feature: two variables, each with a component or `NONE`."""
    rows: list[tuple[int, int, int, int]] = []
    for j, k, is_linear, _ in terms:
        if j == ALL:
            is_numeric = binning.scaling[:, 3] > 0
            contexts, arms = (
                np.flatnonzero(is_numeric & m).tolist() for m in (~is_of_arm, is_of_arm)
            )
            rows += [(a, NONE, b, NONE) for a in contexts for b in arms]
        elif is_linear:
            rows.append((j, NONE, k, NONE))
        elif k == NONE:
            rows += [(j, a, k, NONE) for a in range(binning.ranks[j])]
        else:
            sizes = binning.pair_ranks[[j, k]].tolist()
            rows += [(j, a, k, b) for a, b in np.ndindex(*sizes)]
    return np.array(rows, np.int64).reshape(-1, 4)


@jit_nogil
def compute_design(
    linear: FloatArray, bins: np.ndarray, bases: FloatArray, features: IntArray
) -> FloatArray:
    """Return rows × features. Each is the product of two basis functions, or of fewer."""
    out = np.empty((len(linear), len(features)))
    for row in range(len(linear)):
        for f in range(len(features)):
            value = 1.0
            for side in (0, 2):
                j, component = features[f, side], features[f, side + 1]
                if j != NONE:
                    is_linear = component == NONE
                    value *= (
                        linear[row, j]
                        if is_linear
                        else bases[j, bins[j, row], component]
                    )
            out[row, f] = value
    return out


@jit
def compute_variable_design(
    V: FloatArray,
    scaling: FloatArray,
    edges: FloatArray,
    bases: FloatArray,
    features: IntArray,
) -> FloatArray:
    """Return `compute_design` for rows × variables, given `Binning.arrays`."""
    linear = standardize_clipped(V, scaling)
    return compute_design(linear, find_bins(V, edges), bases, features)


@jit_simd
def write_features(
    design: FloatArray,
    multipliers: FloatArray,
    shared_weights: FloatArray,
    phi: FloatArray,
) -> None:
    """Write the φ of `AdditiveFeatureMap` for one row of ``design`` × ``multipliers``."""
    own_count, total = len(phi) - 1, 0.0
    for f in range(own_count):
        phi[f] = design[f] * multipliers[f]
    design, multipliers = design[own_count:], multipliers[own_count:]
    for f in range(len(shared_weights)):
        total += design[f] * multipliers[f] * shared_weights[f]
    phi[own_count] = total


@jit_nogil
def _transform(
    V: FloatArray,
    scaling: FloatArray,
    edges: FloatArray,
    bases: FloatArray,
    features: IntArray,
    shared_weights: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    design = compute_variable_design(V, scaling, edges, bases, features)
    Phi = np.empty((len(V), len(features) - len(shared_weights) + 1))
    ones = np.ones(len(features))
    for row in range(len(V)):
        write_features(design[row], ones, shared_weights, Phi[row])
    return Phi, np.zeros(len(V))


def _check_features(feature_map: AdditiveFeatureMap, sizes: Sizes) -> None:
    limits = [sizes["variables"], sizes["components"]] * 2
    require((feature_map.features < limits).all(), f"features must be < {limits}")


@serializable(
    "feature_map.additive",
    features=f"p-1+shared 4 >={NONE}",
    shared_weights="shared",
    check=_check_features,
)
@dataclass(frozen=True, eq=False)
class AdditiveFeatureMap:
    """φ is the features of the arms' own terms, and then the sum of the shared terms.

    The shared weights stay fixed until the next refit, so that sum has the weight 1.
    """

    binning: Binning
    features: IntArray  # from `list_features`: the own ones, and then the shared ones
    shared_weights: FloatArray
    is_shared = False

    def transform(self, X: FloatArray, arms: IntArray) -> tuple[FloatArray, FloatArray]:
        return _transform(X, *self.binning.arrays, self.features, self.shared_weights)

    def compute_design(self, X: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the own features and the shared features."""
        design = compute_variable_design(X, *self.binning.arrays, self.features)
        own_count = len(self.features) - len(self.shared_weights)
        return design[:, :own_count], design[:, own_count:]


def _check_couplings(model: AdditiveModel, sizes: Sizes) -> None:
    is_valid = 0 < len(model.couplings) <= sizes["heads"]
    require(is_valid, f"couplings must have 1 to {sizes['heads']} heads")


@serializable(
    "model.additive",
    shared_covariance="shared shared",
    couplings="* p-1 shared",
    check=_check_couplings,
)
@dataclass(frozen=True, eq=False)
class AdditiveModel(BayesianLinearModel):
    """A `BayesianLinearModel` whose heads are conditional on the shared weights."""

    feature_map: AdditiveFeatureMap
    shared_covariance: FloatArray
    couplings: FloatArray  # -∂(own weights) / ∂(shared ones), for each fitted head

    @property
    def arm_count(self) -> int:
        """The number of heads besides the prior."""
        return len(self.weights) - 1

    def predict_marginal(self, X: FloatArray, arms: IntArray) -> Moments:
        """Return `predict_latent` with the uncertainty of the shared weights added."""
        mean, variance = self.predict_latent(X, arms)
        parts = self.feature_map.compute_design(
            X.swapaxes(0, 1).reshape(X.shape[0] * X.shape[1], -1)
        )
        own, shared = (part.reshape(X.shape[1], len(X), -1) for part in parts)
        sensitivity = (
            shared - own @ self.couplings[np.minimum(arms, len(self.couplings) - 1)]
        )
        return mean, variance + np.vecdot(
            sensitivity @ self.shared_covariance, sensitivity
        ).T
