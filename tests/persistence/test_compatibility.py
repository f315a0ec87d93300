"""Files and pickles of every format version open, predict the same and go on learning."""

import copy
import functools
import json
import pickle
import re
import shutil
import sys
import zipfile

import numpy as np
import pytest

import bandit_lib as bl
from bandit_lib.persistence.migrations import VERSION
from tests.catalogue import ARMS, train_learner
from tests.contract.harness import (
    generate_log,
    predict_probe,
    record_behavior,
    run_rounds,
    to_named_context,
)
from tests.persistence import fixtures
from tests.persistence.editing import edit_archive
from tests.persistence.fixtures import FILES, record_predictions
from tests.persistence.raw_rows import MODEL_KINDS, get_model_kind
from tests.persistence.user_classes import Channel, LoggingLinUCB

FORMAT_1 = FILES / "format-1"


@functools.cache
def load_pickles(directory):
    """Return the objects in all the pickles of one format version, by name."""
    return {
        name: value
        for path in directory.glob("*.pickle")
        for name, value in bl.load_pickle(path).items()
    }


def load_equivalent_pickle(path):
    """Return the agent of a file, from the pickle that the same release wrote."""
    return copy.deepcopy(load_pickles(path.parent)[path.stem])


for_both_loaders = pytest.mark.parametrize("load", [bl.load, load_equivalent_pickle])


def test_schema_matches_snapshot():
    snapshot = json.loads(fixtures.SCHEMA_PATH.read_text())
    message = f"a changed field needs a new VERSION and a migration. {fixtures.__doc__}"
    assert fixtures.describe_schema() == snapshot, message


def test_every_version_has_fixtures():
    directories = {path.parent.name for path in FILES.glob("*/*.bandit")}
    assert directories == {f"format-{version + 1}" for version in range(VERSION)}


def test_every_tag_is_in_a_fixture_of_the_current_version():
    tags = set()
    for path in fixtures.CURRENT_DIRECTORY.glob("*.bandit"):
        manifest = zipfile.Path(path, "manifest.json").read_text()
        tags.update(re.findall(r'"tag": "(.+?)"', manifest))
    # The schema snapshot suffices for these small classes.
    optional = ("kernel.", "likelihood.", "column.")
    required = {
        tag for tag in fixtures.describe_schema() if not tag.startswith(optional)
    }
    assert required <= tags, "extend fixtures.FIXTURE_NAMES"


@pytest.mark.parametrize(
    "path", sorted(FILES.glob("*/*.bandit")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
@for_both_loaders
def test_fixture_predicts_as_recorded_and_goes_on_learning(path, load, tmp_path):
    agent, expected = load(path), json.loads(path.with_suffix(".json").read_text())
    assert agent.arms == ARMS
    agent.save(tmp_path / "resaved.bandit")  # which validates the migrated state
    tuning = getattr(agent, "_tuning", None)
    has_learned = path.stem != "AutoKMTL-unused"
    predictions = record_predictions(agent)
    if not has_learned:  # the widths of a new policy are this release's prior
        predictions[0, 1] = expected[0][1]
    # A refit draws random numbers, and releases may differ in how it does so.
    count = 2 if getattr(agent, "_tuning", None) is tuning else 1
    np.testing.assert_allclose(predictions[:count], expected[:count], 1e-6, 1e-9)
    if isinstance(agent, bl.Learner):
        assert np.isfinite(train_learner(agent, tasks=1).models).all()
    else:
        convert = to_named_context if agent.features else list
        assert set(run_rounds(agent, 5, convert_context=convert)) <= set(ARMS)


@for_both_loaders
def test_format_1_agent_is_seeded(load):
    first, second = (load(FORMAT_1 / "Thompson.bandit") for _ in range(2))
    assert record_behavior(first, 30) == record_behavior(second, 30)


@for_both_loaders
def test_pending_round_accepts_its_reward(load):
    policy = load(FORMAT_1 / "SupKMTLUCB-open-round.bandit")
    policy.update("b", 1, [0.9, -0.9])
    assert policy.level_sizes == [0, 0, 11, 2, 0, 0]


@pytest.mark.parametrize("structure", ["separate", "shared", "rivals"])
def test_auto_kmtl_keeps_its_structure(structure):
    assert bl.load(FORMAT_1 / f"AutoKMTL-{structure}.bandit").structure == structure


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_raw_row_fixture_has_its_model_kind(kind):
    path = fixtures.CURRENT_DIRECTORY / f"AutoKMTL-{kind}.bandit"
    assert get_model_kind(bl.load(path)) == kind


def test_auto_kmtl_without_log_refits_only_once_buffer_is_as_long(tmp_path):
    path = shutil.copy(FORMAT_1 / "AutoKMTL-separate.bandit", tmp_path)
    with edit_archive(path) as (manifest, _):
        manifest["object"]["state"]["_log"] = None
    policy, original = bl.load(path), bl.load(FORMAT_1 / "AutoKMTL-separate.bandit")
    np.testing.assert_array_equal(predict_probe(policy), predict_probe(original))
    arms, _, X = generate_log(150)
    # The drop in the rewards would otherwise raise the drift alarm at reward 256.
    for row in range(149):
        policy.update(arms[row], 1 if row < 80 else -3, X[row])
    assert policy._tuning.last_refit == 150
    assert predict_probe(policy)[1].sum() < predict_probe(original)[1].sum()
    policy.update(arms[-1], 0, X[-1])
    assert policy._tuning.last_refit == 300


def test_auto_kmtl_that_dropped_rewards_postpones_its_refit():
    policy = bl.load(FORMAT_1 / "AutoKMTL-settled.bandit")
    assert (len(policy._buffer.table), policy._buffer.reward_count) == (12_000, 16_400)
    policy.update_many(*generate_log(4_399))
    assert policy._tuning.last_refit == 16_400
    policy.update_many(*generate_log(1))
    assert policy._tuning.last_refit == 20_800


@for_both_loaders
def test_format_1_auto_kmtl_takes_missing_values_and_new_arms(load):
    policy = load(FORMAT_1 / "AutoKMTL-shared.bandit")
    policy.add_arm("like c", policy._arm_features.table[2])
    mean = policy.predict({"age": 0.3}).mean
    assert abs(mean[3] - mean[2]) < abs(mean[3] - mean[0])
    run_rounds(policy, 70)
    assert policy._tuning.last_refit > 150


def test_result_objects_are_unpickled():
    objects = bl.load_pickle(FORMAT_1 / "results.pickle")
    assert isinstance(objects["kernel"], bl.Matern)
    assert objects["kernel"]([[1.0]], [[1.0]]) == 1
    assert isinstance(objects["scores"], bl.Scores)
    assert isinstance(objects["width_bounds"], bl.theory.WidthBounds)
    for name in objects["comparison"].regret:
        assert str(name) in repr(objects["comparison"])
    for method, estimate in objects["evaluation"].items():
        assert isinstance(estimate, bl.Estimate)
        assert method in repr(objects["evaluation"])
    assert len(objects["environments"]) == 6
    for environment in objects["environments"]:
        policies = {"UCB": bl.UCB(environment.arms)}
        comparison = bl.compare(policies, environment, steps=2, runs=1)
        assert np.isfinite(comparison.final("UCB")).all()


def test_old_modules_are_not_installed():
    load_pickles(FORMAT_1)
    assert not [name for name in sys.modules if name.startswith("bandit_lib.multitask")]
    with pytest.raises(ModuleNotFoundError):
        pickle.loads((FORMAT_1 / "all.pickle").read_bytes())


@pytest.mark.parametrize(
    "name",
    ["protocol-0.pickle", "protocol-2.pickle", "plain.joblib", "compressed.joblib"],
)
def test_agents_nested_in_user_objects_are_unpickled(name):
    expected = json.loads((FORMAT_1 / "nested/predictions.json").read_text())
    with (FORMAT_1 / "nested" / name).open("rb") as file:
        service = bl.load_pickle(file)
    subclass, kernel_policy = service.agents["subclass"], service.agents["kernel"]
    assert service.default is subclass
    assert (type(subclass), len(subclass.history)) == (LoggingLinUCB, 6)
    assert subclass.arms[0] is Channel.EMAIL
    assert kernel_policy.arms == [frozenset("a"), bl.RBF(2)]
    assert kernel_policy.note == [bl.Linear(1), "text"]
    extended = copy.deepcopy(subclass)
    extended.add_arm("push")  # which starts from the migrated prior
    for key, policy in (service.agents | {"subclass with a new arm": extended}).items():
        np.testing.assert_allclose(predict_probe(policy), expected[key], 1e-6, 1e-9)
        assert set(run_rounds(policy, 5)) <= set(policy.arms)
