"""`select_model` is a pure function, and the replay buffer keeps what matters."""

import copy
import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_equal

import bandit_lib as bl
from bandit_lib.core.append_only import AppendOnlyArray
from bandit_lib.tuning import replay_buffer
from bandit_lib.tuning.model_selection import select_model
from bandit_lib.tuning.replay_buffer import ReplayBuffer
from bandit_lib.tuning.snapshot import RefitOptions, Snapshot


def extract_state(value):
    """Return ``value`` as nested containers of arrays and scalars, without caches."""
    if isinstance(value, AppendOnlyArray):
        return value.array
    if dataclasses.is_dataclass(value):
        value = {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: extract_state(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [extract_state(item) for item in value]
    return value


@pytest.mark.parametrize("structure", ["additive", "shared", "rivals"])
def test_select_model_does_not_modify_arguments(structure):
    rng = np.random.default_rng(0)
    arms, X = rng.integers(4, size=300), rng.uniform(-1, 1, (300, 2))
    rewards = {
        "additive": rng.exponential(size=300) * (rng.random(300) < 0.3),
        "shared": np.sin(3 * X[:, 0] * X[:, 1] + 0.3 * arms) + rng.normal(0, 0.1, 300),
        "rivals": 1.0 * (arms == (X > 0) @ [2, 1]),
    }[structure]
    policy = bl.AutoKMTL(4, np.arange(4) if structure == "shared" else None, seed=0)
    policy.update_many(arms, rewards, X)
    assert policy.structure == structure

    snapshot = Snapshot(policy._buffer, policy._model, policy._tuning)
    options = RefitOptions(
        policy._get_column_types(), np.arange(4), 40, None, policy.config
    )
    expected = copy.deepcopy(extract_state(snapshot))
    result = select_model(snapshot, options, True, seed=1)
    assert_equal(extract_state(snapshot), expected)
    assert_equal(
        extract_state(select_model(snapshot, options, True, seed=1)),
        extract_state(result),
    )


def test_full_buffer_keeps_every_click_and_each_arms_total_weight(monkeypatch):
    monkeypatch.setattr(replay_buffer, "MAX_ROWS", 4_000)
    rng, buffer = np.random.default_rng(0), ReplayBuffer.create(0)
    arms = rng.choice(3, 100_000, p=[0.9, 0.09, 0.01])
    clicks = 1.0 * (rng.random(100_000) < 0.005)
    for rows in np.split(np.arange(100_000), 50):
        buffer = buffer.append(
            arms[rows], clicks[rows], np.empty((2_000, 0)), np.ones(2_000)
        )
        buffer = buffer.compact(rng)
    kept_arms, rewards, _, weights = buffer.get_arrays()
    assert len(rewards) <= 4_000
    assert rewards @ weights >= clicks.sum() - 1
    np.testing.assert_allclose(
        np.bincount(kept_arms, weights), np.bincount(arms), rtol=0.05
    )
