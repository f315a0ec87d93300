"""Grouping the rows of a batch by arm."""

from collections.abc import Iterator

import numpy as np

from bandit_lib.core.types import IntArray


def group_rows(keys: IntArray) -> Iterator[tuple[int, IntArray]]:
    """Yield each distinct key, which must not be negative, and the indices of its rows."""
    counts, start = np.bincount(keys), 0
    # NumPy sorts integers of up to 16 bits in linear time.
    order = keys.astype(np.min_scalar_type(len(counts))).argsort(kind="stable")
    for key in counts.nonzero()[0].tolist():
        yield key, order[start : (start := start + counts.item(key))]
