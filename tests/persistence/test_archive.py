"""What `save` writes, and how it replaces a file."""

import copy
import errno
import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from sklearn.gaussian_process import kernels

import bandit_lib as bl
from tests.catalogue import POLICIES
from tests.contract.harness import create_trained_policy, record_behavior, run_rounds
from tests.persistence.user_classes import (
    Channel,
    LoggingLinUCB,
    compute_quadratic_kernel,
)


@pytest.fixture
def policy():
    return create_trained_policy(POLICIES["UCB"])


@pytest.fixture
def path(policy, tmp_path):
    policy.save(tmp_path / "policy.bandit")
    return tmp_path / "policy.bandit"


def test_layout_matches_documentation(path):
    with np.load(path, allow_pickle=False) as archive:
        manifest = json.loads(archive["manifest.json"])
        pulls = manifest["object"]["state"]["state"]["state"]["pulls"]
        assert archive[str(pulls["array"])].sum() == 30
    assert (manifest["format"], manifest["version"]) == ("bandit_lib", 2)
    assert manifest["object"]["tag"] == "policy.ucb"


@pytest.mark.parametrize("function", [(np, "save"), (os, "fsync"), (os, "replace")])
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "full"), KeyboardInterrupt()])
def test_save_failure_preserves_target_and_removes_temporary_file(
    policy, path, monkeypatch, function, error
):
    def raise_error(*args, **kwargs):
        raise error

    original = path.read_bytes()
    run_rounds(policy, 5)
    monkeypatch.setattr(*function, raise_error)
    with pytest.raises(type(error)):
        policy.save(path)
    assert path.read_bytes() == original
    assert list(path.parent.iterdir()) == [path]


def test_new_process_resumes_exactly_and_termination_preserves_target(policy, path):
    program = """
import os, signal, sys, numpy, bandit_lib as bl
policy = bl.load(sys.argv[1])
policy.explore = 0.5
print(*(policy.select() for _ in range(30)), flush=True)
numpy.save = lambda *args, **kwargs: os.kill(os.getpid(), signal.SIGTERM)
policy.save(sys.argv[1])
"""
    original, policy.explore = path.read_bytes(), 0.5
    child = subprocess.run([sys.executable, "-c", program, path], capture_output=True)
    assert abs(child.returncode) == signal.SIGTERM, child.stderr
    assert child.stdout.decode().split() == [policy.select() for _ in range(30)]
    assert path.read_bytes() == original


def test_save_preserves_permissions_and_follows_symbolic_link(policy, path):
    path.chmod(0o600)
    (link := path.with_name("current")).symlink_to(path)
    run_rounds(policy, 5)
    policy.save(str(link))
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert record_behavior(bl.load(path)) == record_behavior(policy)


def test_invalid_path_is_named(policy, tmp_path):
    with pytest.raises(FileNotFoundError, match="directory does not exist"):
        policy.save(tmp_path / "absent" / "policy.bandit")
    with pytest.raises(IsADirectoryError, match="is a directory"):
        policy.save(tmp_path)
    with pytest.raises(FileNotFoundError, match="absent"):
        bl.load(tmp_path / "absent")


@pytest.mark.parametrize("kernel", [compute_quadratic_kernel, kernels.RBF(2)])
@pytest.mark.parametrize("name", ["similarity", "embedding"])
def test_user_functions_are_passed_again_by_argument_name(tmp_path, kernel, name):
    functions = {"kernel": kernel, name: kernels.Matern()}
    options = (
        {"similarity": "estimated"}
        if name == "embedding"
        else {"arm_features": [0, 1, 2]}
    )
    policy = bl.KMTLUCB(3, **functions, **options, ridge=1, bonus=1, seed=0)
    run_rounds(policy, 10)
    policy.save(path := tmp_path / "policy.bandit")
    for omitted in functions:
        with pytest.raises(ValueError, match=rf"load\(path, {omitted}=\.\.\.\)"):
            bl.load(path, **{k: v for k, v in functions.items() if k != omitted})
    with pytest.raises(ValueError, match="needs no function named 'other'"):
        bl.load(path, **functions, other=kernel)
    assert record_behavior(bl.load(path, **functions)) == record_behavior(policy)


def test_arm_names_are_restored_or_rejected_before_writing(path):
    names = ["é\n\ud800", 2**70, -1.5, np.inf, None, ("a", (1, True)), np.int8(3)]
    names += [Channel.SMS, bl.RBF(1)]
    bl.UCB(names).save(path)
    for name in (frozenset("a"), len):
        with pytest.raises(TypeError, match="Use pickle"):
            bl.UCB([name, "b"]).save(path)
    assert bl.load(path).arms == names
    assert type(bl.load(path).arms[-2]) is str


def test_subclass_is_rejected(path):
    with pytest.raises(TypeError, match="Use pickle"):
        LoggingLinUCB(2).save(path)


def test_attributes_set_by_user_are_restored(policy, path):
    policy.metadata = {"owner": "growth", "weights": np.arange(3, dtype=np.float32)}
    policy.save(path)
    np.testing.assert_equal(bl.load(path).metadata, policy.metadata)


def test_state_that_would_not_load_is_not_written(path):
    original, policy = path.read_bytes(), bl.LinUCB(2)
    policy._bonus = "high"
    with pytest.raises(ValueError, match=r"cannot save .*bonus must have type"):
        policy.save(path)
    assert path.read_bytes() == original


@pytest.mark.parametrize("seed", [None, 0])
def test_only_seeded_agents_repeat_their_draws(path, seed):
    (policy := bl.Thompson(50, seed=seed)).save(path)
    agents = bl.load(path), bl.load(path), copy.copy(policy), policy
    draws = {tuple(agent.select_many(20)) for agent in agents}
    assert len(draws) == (4 if seed is None else 1)


@pytest.mark.parametrize(
    ("feature_count", "arm_feature_count"), [(0, 0), (1, 3), (20, 2)]
)
def test_auto_kmtl_is_restored_for_any_dimensions(
    path, feature_count, arm_feature_count
):
    rng = np.random.default_rng(0)
    Z = rng.random((8, arm_feature_count)) if arm_feature_count else None
    policy, X = bl.AutoKMTL(8, Z, budget=12, seed=0), rng.random((200, feature_count))
    policy.update_many(rng.integers(8, size=200), X.sum(axis=1) + rng.random(200), X)
    policy.add_arm("new", None if Z is None else Z[0])
    policy.save(path)
    np.testing.assert_array_equal(bl.load(path).predict_many(X), policy.predict_many(X))
