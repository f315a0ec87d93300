# Exported from chapters/14_tensor_power.ipynb.
# Edit it there, and run `make refresh`.
"""The robust tensor power method: from two moments to the models and their weights."""

import numpy as np

from bandit_lib.core.random_state import create_random_state
from bandit_lib.core.types import Data, FloatArray, Seed
from bandit_lib.core.validation import check_array, check_integer
from bandit_lib.transfer.spectral.power import compute_eigenpairs

RESTARTS, STEPS = 10, 30


class RankError(ValueError):
    """The moments have a lower rank than the requested number of models."""


def compute_whitening(m2: FloatArray, n_models: int) -> tuple[FloatArray, FloatArray]:
    """Return W = U D^(-1/2) and B = U D^(1/2), from the top eigenpairs of ``m2``."""
    sigma, U = np.linalg.eigh((m2 + m2.T) / 2)
    # Whitening amplifies rounding by (σ_1/σ_m)^1.5, so above 1e10 no digit is correct.
    rank = np.count_nonzero(sigma > 1e-10 * np.abs(sigma).max())
    if rank < n_models:
        raise RankError(
            f"m2 has {rank} clearly positive eigenvalue(s), and n_models={n_models} needs "
            "one for each model: the models are fewer or linearly dependent, or the "
            "moments come from too few samples"
        )
    sqrt_sigma = np.sqrt(sigma[-n_models:])
    return U[:, -n_models:] / sqrt_sigma, U[:, -n_models:] * sqrt_sigma


def transform_tensor(tensor: FloatArray, W: FloatArray) -> FloatArray:
    """Return tensor(W, W, W), one axis at a time."""
    for _ in range(3):
        tensor = (tensor.reshape(len(W), -1).T @ W).reshape(*tensor.shape[1:], -1)
    return tensor


def symmetrize_tensor(tensor: FloatArray) -> FloatArray:
    """Average a tensor over the six orders of its indices."""
    cyclic_sum = tensor + tensor.transpose(1, 2, 0) + tensor.transpose(2, 0, 1)
    return (cyclic_sum + cyclic_sum.transpose(0, 2, 1)) / 6


def recover_mixture(
    whitened: FloatArray,
    B: FloatArray,
    seed: Seed,
    restarts: int = RESTARTS,
    steps: int = STEPS,
) -> tuple[FloatArray, FloatArray]:
    """Return the means and weights in the ``whitened`` tensor, by decreasing weight."""
    scale = np.abs(whitened).max()
    if scale == 0:
        raise RankError("m3 is zero on the span of m2, so it has rank 0")
    if not 1e-100 < scale < 1e100:
        raise RankError(
            "the scales of m2 and m3 differ too much for one mixture: the whitened m3 "
            f"has the largest magnitude {scale:.3g}, outside (1e-100, 1e100)"
        )
    tensor = np.ascontiguousarray(symmetrize_tensor(whitened / scale))
    rng = create_random_state(seed)
    values, vectors = compute_eigenpairs(tensor, restarts, steps, rng)
    magnitudes = np.abs(values)
    rank = np.count_nonzero(magnitudes > 1e-7 * magnitudes.max())
    if rank < len(values):
        raise RankError(
            f"m3 has {rank} component(s) on the span of m2, fewer than "
            f"n_models={len(values)}; are both moments of the same mixture?"
        )
    order = np.argsort(magnitudes)
    nu = scale * values[order]
    return (nu[:, None] * vectors[order]) @ B.T, 1 / nu**2


def rtp(
    m2: Data,
    m3: Data,
    n_models: int,
    seed: Seed = None,
    *,
    restarts: int = RESTARTS,
    steps: int = STEPS,
) -> tuple[FloatArray, FloatArray]:
    """Return a mixture's means (models × arms) and weights, by decreasing weight.

    ``m2`` is the sum of w·μ⊗μ over the models and ``m3`` that of w·μ⊗μ⊗μ. Estimates of
    them need not be symmetric: they are symmetrised. Means are not clipped and weights
    are not normalised, so a sum far from 1 warns of noise or of a wrong ``n_models``.
    Each model gets ``restarts`` random starts of at most ``steps`` power steps.

    More models than arms, linearly dependent models (σ_m ≤ 1e-10·σ_1 among the
    eigenvalues of ``m2``) and zero or non-finite moments raise ``ValueError``.

    ``seed``, an integer or a NumPy Generator, determines the starts.

    >>> mu, w = np.array([[0.9, 0.1], [0.4, 0.6]]), np.array([0.7, 0.3])
    >>> m2 = np.einsum("t,ta,tb->ab", w, mu, mu)
    >>> m3 = np.einsum("t,ta,tb,tc->abc", w, mu, mu, mu)
    >>> means, weights = bl.rtp(m2, m3, 2, seed=0)
    >>> means.round(10).tolist(), weights.round(10).tolist()
    ([[0.9, 0.1], [0.4, 0.6]], [0.7, 0.3])
    """
    second, third = check_array(m2, "m2", 2), check_array(m3, "m3", 3)
    m, n = check_integer(n_models, "n_models"), len(second)
    if second.shape != (n, n) or third.shape != (n, n, n):
        raise ValueError(
            "m2 must be N × N and m3 must be N × N × N, but their shapes are "
            f"{second.shape} and {third.shape}"
        )
    if m > n:
        raise ValueError(f"n_models={m} is more than the {n} arms")
    restarts, steps = check_integer(restarts, "restarts"), check_integer(steps, "steps")
    W, B = compute_whitening(second, m)
    with np.errstate(all="ignore"):  # `recover_mixture` raises if this overflows
        whitened = transform_tensor(third, W)
    return recover_mixture(whitened, B, seed, restarts, steps)
