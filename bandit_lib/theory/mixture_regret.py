# Exported from chapters/26_transfer_guarantees.ipynb.
# Edit it there, and run `make refresh`.
"""The Bayes regret of Thompson sampling under a mixture prior."""

import math

import numpy as np
from scipy.special import entr

from bandit_lib.core.types import Data, FloatArray
from bandit_lib.core.validation import (
    check_array,
    check_integer,
    check_positive,
    check_scalar,
)


def _compute_information_gain(eigenvalues: FloatArray, total: float) -> float:
    """Return the largest Σ ln(1 + q λ) / 2 over q ≥ 0 with Σ q = ``total``."""
    floors = np.sort(1 / eigenvalues[eigenvalues > 1e-300])
    levels = (total + floors.cumsum()) / np.arange(1, len(floors) + 1)
    return float(np.log(np.maximum(levels.min(initial=np.inf) / floors, 1)).sum() / 2)


def compute_mixture_information(
    weights: Data,
    eigenvalues: Data,
    *,
    horizon: int,
    feature_norm: float,
    noise_std: float,
) -> float:
    """Return G, a bound on the mutual information of a task and ``horizon`` rewards.

    G is in nats. ``weights`` are the components' relative frequencies, and row k of
    ``eigenvalues`` holds those of component k's covariance. ``feature_norm`` bounds the
    norm of φ(x).

    ``noise_std`` is the standard deviation of the noise.

    >>> options = {"horizon": 100, "feature_norm": 1, "noise_std": 1}
    >>> round(bl.theory.compute_mixture_information([1, 1], [[0], [0]], **options), 3)
    0.693
    """
    w = check_array(weights, "weights", 1, low=0)
    spectra = check_array(eigenvalues, "eigenvalues", 2, low=0)
    if len(w) != len(spectra) or not w.any():
        raise ValueError(
            f"weights must be {len(spectra)} numbers, not all of them zero"
        )
    ratio = check_positive(feature_norm, "feature_norm") / check_positive(
        noise_std, "noise_std"
    )
    total, w = check_integer(horizon, "horizon") * ratio**2, w / w.sum()
    gains = np.array([_compute_information_gain(row, total) for row in spectra])
    return float(entr(w).sum() + w @ gains)


def compute_mixture_regret_bound(
    information: float,
    *,
    arm_count: int,
    horizon: int,
    noise_std: float,
    mean_range: float,
    max_variance: float,
    divergence: float = 0.0,
) -> float:
    """Return a bound on the Bayes regret of Thompson sampling under a mixture prior.

    ``information`` is `compute_mixture_information` of that prior, and ``divergence`` is
    KL(true distribution ‖ prior). In every component of both, the expected rewards must
    have means in one interval of length ``mean_range``, and variances of at most
    ``max_variance``. The noise must be Gaussian.

    ``arm_count`` is the number of arms N, ``horizon`` is the number of rounds T, and
    ``noise_std`` is the standard deviation of the noise.

    >>> sizes = {"arm_count": 2, "horizon": 50, "noise_std": 0.5}
    >>> bl.theory.compute_mixture_regret_bound(3, mean_range=2, max_variance=0, **sizes)
    30.0
    """
    G = check_scalar(information, "information", 0)
    T = check_integer(horizon, "horizon")
    N = check_integer(arm_count, "arm_count", 2)
    sigma = check_positive(noise_std, "noise_std")
    D = check_scalar(mean_range, "mean_range", 0)
    v = check_scalar(max_variance, "max_variance", 0)
    b = D + 2 * math.sqrt(2 * v * math.log(N * T))
    U = math.sqrt(
        N * T * ((4 * sigma**2 + b**2 / 2) * G + 2 * D * math.sqrt(v) + 4 * v)
    )
    if not (divergence := check_scalar(divergence, "divergence", 0)):
        return U
    return (math.sqrt(U) + math.sqrt(T * b * divergence)) ** 2 + 2 * math.sqrt(v)
