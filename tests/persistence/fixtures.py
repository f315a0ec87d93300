"""The committed files of each format version, and the snapshot of the current schema.

``python -m tests.persistence.fixtures`` adds new tags to the snapshot and writes missing
files. With ``--overwrite`` it rewrites both, which is only for an unreleased version.
"""

import argparse
import json
import pickle
import shutil
import typing
from collections.abc import Callable
from pathlib import Path

import numpy as np

import bandit_lib as bl
from bandit_lib.persistence.declaration import find_all_classes, get_fields, get_tag
from bandit_lib.persistence.migrations import VERSION
from bandit_lib.persistence.validation import DTYPES, list_alternatives
from tests.catalogue import ARMS, LEARNERS, POLICIES, train_learner
from tests.contract.harness import (
    PROBE_CONTEXTS,
    create_trained_policy,
    run_rounds,
    to_named_context,
)
from tests.persistence.raw_rows import MODEL_KINDS, RAW_PROBE, create_raw_row_policy

FILES = Path(__file__).with_name("files")
CURRENT_DIRECTORY = FILES / f"format-{VERSION}"
SCHEMA_PATH = CURRENT_DIRECTORY / "schema.json"
FIXTURE_NAMES = (
    "UCB",
    "UCB-observed",
    "Thompson",
    "LinUCB",
    "KMTLUCB-estimated",
    "KMTLUCB-independent",
    "KMTLUCB-budget",
    "SupKMTLUCB-pending",
    *(f"AutoKMTL-{kind}" for kind in MODEL_KINDS),
    "TUCB",
    "BayesTransfer",
    "BayesTransfer-contextual",
    "ThompsonTransfer",
    "HorizonUCB",
    "UCBPlus",
    "MUCB",
    "UMUCB",
    "TUCB-task",
    "BayesTransfer-task",
    "BayesTransfer-contextual-task",
    "ThompsonTransfer-task",
)


def describe_type(annotation):
    """Return a description of ``annotation`` that has no name of a class or module."""
    descriptions = []
    for member in list_alternatives(annotation):
        origin, arguments = typing.get_origin(member), typing.get_args(member)
        if member in DTYPES:
            is_class = isinstance(member, type)
            text = "array" if is_class else f"array[{np.dtype(DTYPES[member])}]"
        elif origin is Callable:
            text = "function"
        elif origin:
            text = f"{origin.__name__}[{', '.join(map(describe_type, arguments))}]"
        elif not isinstance(member, type):
            text = repr(member)
        elif member.__module__.startswith("bandit_lib."):
            text = get_tag(member) or "record"
        else:
            text = member.__name__
        descriptions.append(text)
    return " | ".join(descriptions)


def describe_schema():
    """Return the type and the constraints of every field, by tag and key."""
    return {
        tag: {
            key: f"{describe_type(field.annotation)}; {field.constraints}".rstrip("; ")
            for key, field in sorted(get_fields(cls).items())
        }
        for tag, cls in find_all_classes().items()
    }


def record_predictions(agent):
    """Return an agent's predictions before and after one more reward for each arm."""
    policy = agent.new_task() if isinstance(agent, bl.Learner) else agent
    x, probe = [0.5, 0.1], PROBE_CONTEXTS
    if policy.features == tuple(RAW_PROBE[0]):
        x, probe = RAW_PROBE[0], RAW_PROBE
    before = policy.predict_many(probe)
    for arm in policy.arms:
        policy.update(policy.select(x, allowed=[arm]), 1, x)
    return np.array([before, policy.predict_many(probe)])


def create_fixture(name):
    if name in LEARNERS:
        return train_learner(LEARNERS[name].create(ARMS, seed=0), tasks=3)
    if name.startswith("AutoKMTL-"):
        return create_raw_row_policy(name.removeprefix("AutoKMTL-"))
    if name == "SupKMTLUCB-pending":
        kernels = {
            "kernel": bl.Matern(1),
            "similarity": bl.Linear(1),
            "arm_features": [0, 1, 2],
        }
        policy = bl.SupKMTLUCB(ARMS, horizon=100, ridge=1, bonus=1, seed=0, **kernels)
        run_rounds(policy, 12)
        policy.select(PROBE_CONTEXTS[0])
        return policy
    rounds = 35 if name == "KMTLUCB-budget" else 12
    return create_trained_policy(
        POLICIES[name], rounds=rounds, convert_context=to_named_context
    )


def write_missing_fixtures():
    CURRENT_DIRECTORY.mkdir(exist_ok=True)
    snapshot = json.loads(SCHEMA_PATH.read_text()) if SCHEMA_PATH.exists() else {}
    schema = json.dumps(describe_schema() | snapshot, indent=1, sort_keys=True)
    SCHEMA_PATH.write_text(f"{schema}\n")
    for name in FIXTURE_NAMES:
        if (path := CURRENT_DIRECTORY / f"{name}.bandit").exists():
            continue
        agent = create_fixture(name)
        agent.save(path)
        path.with_suffix(".pickle").write_bytes(pickle.dumps({name: agent}))
        path.with_suffix(".json").write_text(
            json.dumps(record_predictions(agent).tolist())
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--overwrite", action="store_true")
    if parser.parse_args().overwrite:
        shutil.rmtree(CURRENT_DIRECTORY, ignore_errors=True)
    write_missing_fixtures()
