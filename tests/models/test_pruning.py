"""Branch and bound against exhaustive scores, and deduplication of kernel rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bandit_lib as bl
from bandit_lib.models.kernel_ridge import KernelRidge
from bandit_lib.models.pruning import (
    BlockBounds,
    IteratedBounds,
    create_bound_iterators,
    find_contenders,
    find_unique_rows,
    run_branch_and_bound,
)


@given(
    st.lists(st.tuples(*[st.integers(0, 4)] * 3), min_size=1, max_size=7),
    st.integers(1, 3),
)
def test_exact_scores_of_contenders_determine_the_top_k(intervals, k):
    scores, below, above = np.array(intervals, float).T
    lower, upper, is_contender = (
        scores - below,
        scores + above,
        np.empty(len(scores), bool),
    )
    best_arm = find_contenders(lower, upper, k, is_contender)
    pruned = np.where(is_contender, scores, lower)
    expected = np.argsort(-scores, kind="stable")[:k]
    assert np.argsort(-pruned, kind="stable")[:k].tolist() == expected.tolist()
    if is_contender.any():
        assert is_contender[best_arm] and upper[best_arm] == upper[is_contender].max()
    else:
        assert best_arm == -1


@pytest.mark.parametrize("in_blocks", [False, True])
@pytest.mark.parametrize("bonus", [0, 0.3, 3])
def test_branch_and_bound_finds_the_best_arm_and_skips_others(in_blocks, bonus):
    rng, arms = np.random.default_rng(0), np.arange(40)
    Z, X, played = (
        rng.normal(size=(40, 2)),
        rng.normal(size=(450, 2)),
        rng.choice(40, 450),
    )
    kernel, K_Z = bl.RBF(0.5), bl.RBF(0.3)(Z, Z)
    y = np.vecdot(X, Z[played])
    model = KernelRidge.create_empty(kernel, K_Z, 0.1, 2).with_batch(played, y, X)
    A = kernel(X, X) * K_Z[np.ix_(played, played)] + 0.1 * np.eye(450)
    for x in rng.normal(size=(10, 1, 1, 2)):
        (k,), (prior,) = model.compute_covariances(x, arms)
        solved = np.linalg.solve(A, k.T).T
        expected = solved @ y + bonus * np.sqrt(prior - np.vecdot(solved, k))
        if in_blocks:
            bounds = BlockBounds(model.factor, k, prior, bonus)
        else:
            bounds = IteratedBounds(create_bound_iterators(model, k, prior), bonus)
        assert run_branch_and_bound(bounds).argmax() == expected.argmax()
        assert np.all(bounds.lower <= expected + 1e-9)
        assert np.all(bounds.upper >= expected - 1e-9)
        assert bonus == 0 or np.any(bounds.lower < bounds.upper)


def test_find_unique_rows_separates_hash_collisions():
    k = np.array([[1, 0], [0, 2], [1, 0], [1, 1e-30], [0, 0], [0, 0], [0, 2]])
    prior = np.array([1, 1, 1, 1, 2, 3, 1.0])
    rows, inverse = find_unique_rows(k, prior)
    assert rows.tolist() == [0, 1, 3, 4, 5]
    assert rows[inverse].tolist() == [0, 1, 0, 3, 4, 5, 1]
