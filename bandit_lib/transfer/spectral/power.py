# Exported from chapters/14_tensor_power.ipynb.
# Edit it there, and run `make refresh`.
"""The tensor power method: eigenpairs of a symmetric tensor, one after another."""

import math

import numpy as np

from bandit_lib.core.compilation import jit, jit_simd
from bandit_lib.core.random_state import draw_normal
from bandit_lib.core.types import FloatArray, RandomState


@jit_simd
def _iterate_power(
    tensor: FloatArray, v: FloatArray, steps: int, tolerance: float, buffer: FloatArray
) -> float:
    """Iterate v ← T(I, v, v) / norm in place until convergence; return T(v, v, v)."""
    m = len(v)  # tensor has shape (m, m²), and buffer has length m² + m
    for step in range(steps + 1):
        for i in range(m):
            for k in range(m):
                buffer[i * m + k] = v[i] * v[k]
        value = norm = 0.0
        for i in range(m):
            total = 0.0
            for pair in range(m * m):
                total += tensor[i, pair] * buffer[pair]
            buffer[m * m + i] = total
            value += total * v[i]
            norm += total * total
        norm, change = math.sqrt(norm), 0.0
        for i in range(m):
            change += abs(buffer[m * m + i] - norm * v[i])
        if step == steps or norm == 0 or change <= tolerance * norm:
            break
        for i in range(m):
            v[i] = buffer[m * m + i] / norm
    return value


@jit
def compute_eigenpairs(
    tensor: FloatArray, restarts: int, steps: int, rng: RandomState
) -> tuple[FloatArray, FloatArray]:
    """Return m eigenvalues of a symmetric m × m × m tensor, and eigenvectors as rows."""
    m = len(tensor)
    deflated = tensor.copy().reshape(m, m * m)
    values, vectors = np.empty(m), np.zeros((m, m))
    v, buffer = np.empty(m), np.empty(m * m + m)
    for index in range(m):
        best, max_value = vectors[index], -np.inf
        for _ in range(restarts):
            squared_norm = 0.0
            for i in range(m):
                v[i] = draw_normal(rng)
                squared_norm += v[i] * v[i]
            v /= math.sqrt(squared_norm)
            # A loose tolerance is enough to rank the restarts.
            value = _iterate_power(deflated, v, steps, 1e-3, buffer)
            if value > max_value:
                max_value = value
                for i in range(m):
                    best[i] = v[i]
        values[index] = _iterate_power(deflated, best, steps, 1e-15, buffer)
        for i, k in np.ndindex(m, m):
            for n in range(m):
                deflated[i, k * m + n] -= values[index] * best[i] * best[k] * best[n]
    return values, vectors
