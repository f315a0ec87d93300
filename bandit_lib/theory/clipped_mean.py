# Exported from chapters/22_rewards.ipynb.
# Edit it there, and run `make refresh`.
"""The concentration of a clipped mean, under a finite variance and corruption."""

import math

from bandit_lib.core.validation import check_integer, check_positive
from bandit_lib.theory.stages import check_delta


def compute_clipped_mean_bound(
    count: int, scale: float, threshold: float, delta: float, corrupt_count: int = 0
) -> float:
    """Return the error that a clipped mean exceeds with probability at most ``delta``.

    It averages ``count`` independent values, clipped to ``threshold`` on either side of a
    fixed center. Their root mean square distance from that center is at most ``scale``,
    before ``corrupt_count`` of them are replaced by arbitrary values.

    >>> round(bl.theory.compute_clipped_mean_bound(10_000, 1, 20, 0.05, 3), 3)
    0.054
    """
    n = check_integer(count, "count")
    k = check_integer(corrupt_count, "corrupt_count", 0)
    s, tau = check_positive(scale, "scale"), check_positive(threshold, "threshold")
    delta = check_delta(delta)
    L = math.log(2) - math.log(delta)
    return s * math.sqrt(2 * L / n) + s**2 / (4 * tau) + tau * (L / 3 + 2 * k) / n
