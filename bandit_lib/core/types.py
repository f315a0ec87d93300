"""Names for the types that pass between the layers."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]
type IntArray = NDArray[np.int64]
type BoolArray = NDArray[np.bool_]
type RandomState = NDArray[np.uint64]
"""The state of the generator in `bandit_lib.core.random_state`."""

type Arm = Any
"""An arm's name: any hashable value."""
type ArmsLike = int | Iterable[Hashable]
type Seed = int | np.random.Generator | np.random.SeedSequence | None
type Data = Any
"""Numeric input: a sequence, array, mapping, Series or data frame."""
type Kernel = Callable[[FloatArray, FloatArray], FloatArray]
