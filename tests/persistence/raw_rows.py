"""A small `AutoKMTL` of each kind of model, trained on raw rows."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np

import bandit_lib as bl
from tests.catalogue import ARMS

MODEL_KINDS = ("gaussian", "bernoulli", "hurdle", "separate", "shared", "rivals")
RAW_PROBE = [
    {"age": 0.3, "spend": -0.4, "town": "York", "seen": "2026-03-02 09:30"},
    {"age": -0.8, "town": "an unseen town"},
]


def get_model_kind(policy):
    """Return the structure of a kernel model, or the likelihood of an additive one."""
    if policy.structure != "additive":
        return policy.structure
    name = type(policy._model.estimator.likelihood).__name__
    return (
        "hurdle" if policy._model.amounts else name.removesuffix("Likelihood").lower()
    )


def create_raw_row_policy(kind, row_count=60):
    """Return a policy whose only refit had no other kernel structure to choose."""
    rng = np.random.default_rng(0)
    arms = rng.integers(3, size=row_count)
    (age, spend) = rng.uniform(-1, 1, (2, row_count))
    rows = {
        "age": age,
        "spend": np.where(spend > -0.8, spend, np.nan),
        "town": rng.choice(["York", "Leeds"], row_count),
        "seen": np.datetime64("2026-03-01")
        + rng.integers(48, size=row_count).astype("m8[h]"),
    }
    is_win = arms == np.digitize(age, [-1 / 3, 1 / 3])
    rewards = {
        "bernoulli": is_win,
        "rivals": is_win,
        "hurdle": is_win * rng.lognormal(size=row_count),
    }.get(kind, np.sin(3 * age) + arms * age)
    policy = bl.AutoKMTL(ARMS, ["text", "text", "video"], budget=8, seed=1)
    config = replace(
        policy.config,
        structures=tuple({kind} & {"separate", "shared", "rivals"}),
        kernel_margin=-1e6,
        favored_margin=1e6,
        multiclass_margin=1e6,
        label_noise_tolerance=1e6,
    )
    with patch.object(bl.AutoKMTL, "config", config):
        policy.update_many([ARMS[arm] for arm in arms], rewards, rows)
    return policy
