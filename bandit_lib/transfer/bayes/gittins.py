# Exported from chapters/18_unknown_models.ipynb.
# Edit it there, and run `make refresh`.
"""An optimistic Gittins index for an arm whose posterior is a Gaussian mixture."""

import math

from bandit_lib.core.compilation import jit_step
from bandit_lib.core.types import FloatArray


@jit_step
def compute_gittins_index(
    weights: FloatArray,
    mean: FloatArray,
    variance: FloatArray,
    noise_variance: float,
    remaining_rounds: float,
    initial_index: float,
) -> float:
    """Return the root of f by Newton's method. The arrays have an entry per component."""
    mixture_mean = 0.0
    for g in range(len(weights)):
        mixture_mean += weights[g] * mean[g]
    index = max(initial_index, mixture_mean)
    for _ in range(100):
        f, slope, min_variance = mixture_mean - index, 1.0, noise_variance
        for g in range(len(weights)):
            excess, rounds = mean[g] - index, remaining_rounds * weights[g]
            # Skip components that are improbable, or 5 standard deviations below index.
            if rounds > 1e-4 and (excess > 0 or excess * excess < 25 * variance[g]):
                signal = variance[g] + (mean[g] - mixture_mean) ** 2
                rounds = rounds * signal / (signal + noise_variance)
                std = math.sqrt(variance[g])
                z = excess / std
                cdf = math.erfc(-z / math.sqrt(2)) / 2
                density = math.exp(-z * z / 2) / math.sqrt(2 * math.pi)
                f += rounds * (excess * cdf + std * density)
                slope += rounds * cdf
                min_variance = min(min_variance, variance[g])
        index += f / slope
        if (f / slope) ** 2 <= 1e-3 * min_variance:
            break
    return index
