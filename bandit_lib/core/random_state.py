"""Random numbers for compiled code, from a generator whose state is one integer.

Passing a NumPy Generator into Numba costs several times as much as a whole UCB
decision. This is SplitMix64 (Steele, Lea and Flood 2014), seeded by NumPy.
"""

import math
import os

import numpy as np

from bandit_lib.core.compilation import jit, jit_inline
from bandit_lib.core.types import FloatArray, RandomState, Seed


def create_generator(seed: Seed) -> np.random.Generator:
    """Return NumPy's generator for ``seed``, with a clear error for an invalid one."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"seed must be a non-negative integer or a NumPy Generator, not {seed!r}"
        ) from None


def create_random_state(seed: Seed) -> RandomState:
    """Return a fresh state for the functions of this module."""
    if seed is None:  # creating a generator would double the cost of copying a policy
        return np.array([int.from_bytes(os.urandom(8))], np.uint64)
    return create_generator(seed).bit_generator.random_raw(1)


@jit_inline
def draw_bits(rng: RandomState) -> np.uint64:
    """Draw 64 random bits."""
    rng[0] += np.uint64(0x9E3779B97F4A7C15)
    z: np.uint64 = rng[0]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@jit_inline
def draw_uniform(rng: RandomState) -> float:
    """Draw from [0, 1)."""
    return float(np.int64(draw_bits(rng) >> np.uint64(11))) * 2.0**-53


def _compute_ziggurat_edges() -> FloatArray:
    """Return the half-widths of 128 layers of equal area under exp(-x²/2)."""
    tail, area = 3.442619855899, 9.91256303526217e-3
    edges = [area / math.exp(-(tail**2) / 2), tail]
    for _ in range(126):
        height = area / edges[-1] + math.exp(-(edges[-1] ** 2) / 2)
        edges.append(math.sqrt(-2 * math.log(height)))
    return np.array([*edges, 0.0])


_EDGES = _compute_ziggurat_edges()


@jit_inline
def draw_normal(rng: RandomState) -> float:
    """Draw from N(0, 1) by the ziggurat of Marsaglia and Tsang (2000)."""
    while True:
        word = np.int64(draw_bits(rng))
        layer = word & 127
        outer, inner = _EDGES[layer], _EDGES[layer + 1]
        x: float = (word >> 11) * 2.0**-52 * outer
        if abs(x) < inner:
            return x
        if layer == 0:
            while True:
                excess: float = -math.log(1.0 - draw_uniform(rng)) / inner
                if -2 * math.log(1.0 - draw_uniform(rng)) > excess**2:
                    return math.copysign(inner + excess, x)
        low, high = math.exp(-(outer**2) / 2), math.exp(-(inner**2) / 2)
        if low + draw_uniform(rng) * (high - low) < math.exp(-(x**2) / 2):
            return x


@jit_inline
def draw_gamma(rng: RandomState, shape: float) -> float:
    """Draw from Gamma(shape) by the squeeze of Marsaglia and Tsang (2000)."""
    scale = 1.0
    if shape < 1:
        scale = (1.0 - draw_uniform(rng)) ** (1 / shape)
        shape += 1
    d = shape - 1 / 3
    c = 1 / math.sqrt(9 * d)
    while True:
        x = draw_normal(rng)
        v = (1 + c * x) ** 3
        u = 1.0 - draw_uniform(rng)
        if v > 0 and (
            u < 1 - 0.0331 * x**4 or math.log(u) < x**2 / 2 + d * (1 - v + math.log(v))
        ):
            return scale * d * v


@jit_inline
def draw_beta(rng: RandomState, a: float, b: float) -> float:
    """Draw from Beta(a, b)."""
    first = draw_gamma(rng, a)
    return first / (first + draw_gamma(rng, b))


@jit
def draw_seed(rng: RandomState) -> int:
    """Draw a seed for another generator."""
    return int(draw_bits(rng) >> np.uint64(1))
