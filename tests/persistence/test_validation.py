"""A damaged, edited or oversized file raises ValueError."""

import contextlib
import functools
import io
import pickle
import shutil
import struct
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bandit_lib as bl
from bandit_lib.persistence import archive
from tests.catalogue import ARMS, LEARNERS, POLICIES, train_learner
from tests.contract.harness import create_trained_policy, record_behavior, run_rounds
from tests.persistence.editing import (
    decode_array,
    edit_archive,
    encode_array,
    replace_field,
)
from tests.persistence.fixtures import CURRENT_DIRECTORY, FILES
from tests.persistence.raw_rows import MODEL_KINDS


@pytest.fixture(scope="module")
def create_file(tmp_path_factory):
    """Return a function that writes a fresh file of a catalogue entry."""
    path = tmp_path_factory.mktemp("edited") / "agent.bandit"

    @functools.cache
    def get_content(name):
        if name in MODEL_KINDS:
            return (CURRENT_DIRECTORY / f"AutoKMTL-{name}.bandit").read_bytes()
        if name in LEARNERS:
            agent = train_learner(LEARNERS[name].create(ARMS, seed=0), tasks=3)
        elif name == "thirds":
            agent = bl.TUCB(2, 1, 12, 5, estimator="thirds", seed=0).new_task()
            run_rounds(agent, 7)
        else:
            agent = create_trained_policy(POLICIES[name], rounds=35)
        agent.save(path)
        return path.read_bytes()

    def create_file(name="UCB"):
        path.write_bytes(get_content(name))
        return path

    return create_file


def test_truncated_file_is_rejected(create_file):
    content = (path := create_file()).read_bytes()
    for length in range(0, len(content), 17):
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match="truncated or damaged"):
            bl.load(path)


def test_flipped_bit_is_rejected_or_has_no_effect(create_file):
    content = (path := create_file()).read_bytes()
    expected, rejection_count = record_behavior(bl.load(path), 1), 0
    for index in range(0, len(content), 3):
        damaged = bytearray(content)
        damaged[index] ^= 1 << index % 8
        path.write_bytes(damaged)
        try:
            loaded = bl.load(path)
        except ValueError as error:
            rejection_count += "damaged" in str(error)
        else:
            assert record_behavior(loaded, 1) == expected
    assert rejection_count > len(content) / 6


@pytest.mark.parametrize("convert", [np.asfortranarray, lambda a: a.astype(">f8")])
def test_array_layout_and_byte_order_do_not_change_the_policy(create_file, convert):
    expected = record_behavior(bl.load(path := create_file("LinUCB")))
    replace_field(path, "model/covariance_factors", convert)
    assert record_behavior(bl.load(path)) == expected


def test_other_file_types_are_rejected(tmp_path):
    np.savez(arrays := io.BytesIO(), weights=np.ones(3))
    for content in (b"arm,reward\n", pickle.dumps(bl.UCB(2)), arrays.getvalue()):
        (path := tmp_path / "other").write_bytes(content)
        with pytest.raises(ValueError, match="is not a bandit_lib file"):
            bl.load(path)


def get_fields(manifest):
    return manifest["object"]["state"]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m, _: m.update(version=3, object=None), "version 3, newer.*upgrade"),
        (lambda m, _: m.update(version="2"), "must be a positive integer"),
        (lambda m, _: m.update(format="other"), "its format is 'other'"),
        (lambda m, _: m.update(object=5), "holds no policy"),
        (lambda m, _: m["object"].update(tag="Path"), "unknown tag 'Path'"),
        (
            lambda m, _: m["object"].update(tag="policy.thompson"),
            "state must have type",
        ),
        (lambda m, _: m["object"].update(attributes={"steps": 1}), "may not override"),
        (lambda m, _: get_fields(m).pop("explore"), r"lacks the fields \['explore'\]"),
        (lambda m, _: get_fields(m).update(other=1), r"unknown fields \['other'\]"),
        (lambda m, _: get_fields(m).update(explore={"array": 0}), "used twice"),
        (lambda _, entries: entries.pop("1.npy"), "1.npy is missing"),
        (lambda _, e: e.update({"0.npy": encode_array([{}])}), "dtype object"),
        (lambda _, e: e.update({"0.npy": e["0.npy"] + b"x"}), "its header gives"),
        (lambda _, e: e.update({"0.npy": e["0.npy"].replace(b"}", b"(")}), "damaged"),
    ],
)
def test_edited_manifest_or_header_is_rejected(create_file, edit, message):
    with edit_archive(path := create_file()) as (manifest, entries):
        edit(manifest, entries)
    with pytest.raises(ValueError, match=message):
        bl.load(path)


@pytest.mark.parametrize(
    ("name", "keys", "change", "message"),
    [
        ("UCB", "explore", lambda _: 1.5, "explore must be <= 1"),
        ("UCB", "arms/active_indices", lambda a: a + 1, "must be < 3"),
        ("UCB", "arms/active_indices", lambda a: a[::-1], "increasing"),
        ("UCB", "arms/active_indices", lambda a: a[:0], "no arm is active"),
        ("UCB", "arms/names", lambda _: {"tuple": ["a", "a", "b"]}, "listed 2 times"),
        ("Thompson", "state/alpha", lambda a: a * np.nan, "alpha must be > 0"),
        ("LinUCB-textbook", "encoder/feature_count", lambda _: None, "feature_count"),
        ("LinUCB-textbook", "encoder/feature_count", lambda d: d + 1, "7 columns"),
        ("LinUCB", "ridge", lambda _: 1.0, "does not match ridge"),
        ("LinUCB", "row_count", lambda count: count + 1, "does not match row_count"),
        ("LinUCB", "model/feature_map/outputs", lambda a: a + 2, "columns of outputs"),
        ("UCB", "arms/removal_order", lambda a: np.append(a, 0), "each inactive arm"),
        ("shared", "model/estimator/feature_map/arms", lambda a: a - 5, ">= 0"),
        ("shared", "model/estimator/feature_map/arms", lambda a: a + 3, "must be < 3"),
        ("shared", "model/estimator/feature_map/capacity", lambda _: 10**9, "has size"),
        ("shared", "model/estimator/feature_map/prior/rho", lambda _: 0.0, "4 heads"),
        (
            "shared",
            "model/estimator/feature_map/prior/vectorizer/sources",
            lambda a: a + 9,
            "must be <",
        ),
        ("hurdle", "model/amounts/feature_map/features", lambda a: a + 40, "must be <"),
        ("hurdle", "model/amounts/couplings", lambda a: a[:0], "couplings"),
        ("hurdle", "model/heads", lambda a: a + 1, "heads must be < 3"),
        ("hurdle", "model/variables/columns", lambda a: a + 1, "must be < 5"),
        ("hurdle", "buffer/table", lambda a: a + 3, "arms must be integers"),
        ("hurdle", "buffer/table", lambda a: a[:, :-1], "must have 9 columns"),
        ("hurdle", "encoder/column_types", lambda _: None, "column_types"),
        ("KMTLUCB-estimated", "model/regression/arms", lambda a: a + 3, "must be < 3"),
        ("KMTLUCB-estimated", "kernel/gamma", lambda _: -1.0, "gamma"),
        ("thirds", "state/batches/history", lambda a: a[:0], "history"),
        ("thirds", "state/batches/history", lambda a: a + 2, "history"),
        ("thirds", "state/batches/statistics", lambda a: 0 * a, "history"),
    ],
)
def test_value_out_of_range_is_rejected(create_file, name, keys, change, message):
    replace_field(path := create_file(name), keys, change)
    with pytest.raises(ValueError, match=message):
        bl.load(path)


@pytest.mark.parametrize("name", [*POLICIES, *LEARNERS, "hurdle", "shared"])
def test_every_array_has_checked_dtype_and_shape(create_file, name):
    with zipfile.ZipFile(create_file(name)) as file:
        arrays = {n: decode_array(file.read(n)) for n in file.namelist()[1:]}
    for entry, array in arrays.items():
        edits = [array.astype(np.float32), array[None]]
        if array.ndim == 1 or len(array) > 1 or not array.size:
            edits.append(np.ones((2 * len(array) + 5, *array.shape[1:]), array.dtype))
        for index, edited in enumerate(edits):
            with edit_archive(path := create_file(name)) as (manifest, entries):
                entries[entry] = encode_array(edited)
            if index == 2 and has_free_length(manifest, entry):
                continue
            with pytest.raises(ValueError, match="damaged"):
                bl.load(path)


def list_locations(node):
    """Return every pair of a container and a key in a JSON value."""
    if not isinstance(node, dict | list):
        return []
    keys = node if isinstance(node, dict) else range(len(node))
    return [pair for key in keys for pair in [(node, key), *list_locations(node[key])]]


FREE_LENGTH_KEYS = {
    "task_lengths",
    "curve_variables",
    *("sample", "history", "buffer", "cached_models", "expired"),
    *("noise_variances", "thresholds", "pull_counts", 1),  # 1 is a dictionary's value
}


def has_free_length(manifest, entry):
    """Return True for the arrays whose length no other field determines."""
    reference = {"array": int(entry.removesuffix(".npy"))}
    (key,) = (key for node, key in list_locations(manifest) if node[key] == reference)
    return key in FREE_LENGTH_KEYS


JSON_VALUES = st.sampled_from(
    [None, True, -1, 0, 1, 7, 10**30, 0.5, "a", [], {}, {"float": "nan"}, {"tuple": []}]
)


@pytest.mark.parametrize("name", [*POLICIES, *LEARNERS, "hurdle", "shared", "format-1"])
@settings(max_examples=40)
@given(data=st.data())
def test_random_edit_is_rejected_or_leaves_valid_state(create_file, name, data):
    path = create_file("UCB" if name == "format-1" else name)
    if name == "format-1":
        stem = data.draw(st.sampled_from(["LinUCB", "AutoKMTL-shared", "TUCB"]))
        shutil.copy(FILES / f"format-1/{stem}.bandit", path)
    with edit_archive(path) as (manifest, _):
        locations = list_locations(manifest["object"])
        node, key = locations[data.draw(st.integers(0, len(locations) - 1))]
        node[key] = data.draw(JSON_VALUES)
    try:
        agent = bl.load(path)
    except ValueError:
        return
    agent.save(path)
    # An extreme setting may raise in Python, but must not reach beyond an array.
    with contextlib.suppress(ValueError, ArithmeticError), np.errstate(all="ignore"):
        policy = agent.new_task() if isinstance(agent, bl.Learner) else agent
        assert policy.select([0.1, 0.2]) in agent.arms


def test_byte_order_and_memory_layout_are_converted(create_file):
    expected = record_behavior(bl.load(path := create_file("LinUCB")))
    with edit_archive(path) as (_, entries):
        for name, array in zip(
            entries, map(decode_array, entries.values()), strict=True
        ):
            entries[name] = encode_array(array.astype(array.dtype.newbyteorder(), "F"))
    assert record_behavior(bl.load(path)) == expected


def write_oversized_files(source, directory):
    """Write files that take gigabytes to read naively, and return the expected errors."""
    messages = {}

    def copy_source(message):
        messages[path := directory / f"{len(messages)}.bandit"] = message
        return shutil.copy(source, path)

    def write_entry(message, name, chunks, compression=zipfile.ZIP_STORED):
        with (
            zipfile.ZipFile(source) as old,
            zipfile.ZipFile(copy_source(message), "w") as new,
        ):
            for other in set(old.namelist()) - {name}:
                new.writestr(other, old.read(other))
            new.compression = compression
            with new.open(name, "w") as entry:
                entry.writelines(chunks)

    def encode_header(length):
        header = {"descr": "<u8", "fortran_order": False, "shape": (length,)}
        np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), header)
        return buffer.getvalue()

    megabyte, manifest = bytes(2**20), archive.MANIFEST
    write_entry("its header gives", "0.npy", [encode_header(10**11)])
    write_entry("has size", "0.npy", [encode_header(100 * 2**17), *[megabyte] * 100])
    write_entry("is compressed", manifest, [megabyte] * 100, zipfile.ZIP_DEFLATED)
    write_entry("manifest exceeds", manifest, [megabyte] * 129)
    write_entry("manifest exceeds", manifest, [b"[", b"[]," * 5_000_000, b"0]"])
    write_entry("damaged", manifest, [b"[" * 1_000_000])
    with edit_archive(copy_source("nested more than")) as (document, _):
        for _ in range(100):
            document["object"] = {"list": [document["object"]]}
    path = copy_source("exceed the size of the file")
    content = bytearray(path.read_bytes())
    struct.pack_into("<II", content, content.index(b"PK\x01\x02") + 20, 2**31, 2**31)
    path.write_bytes(content)
    return messages


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc to set RLIMIT_AS")
def test_oversized_files_are_rejected_under_memory_limit(create_file, tmp_path):
    program = """
import resource, sys, bandit_lib as bl
bl.load(sys.argv[1])
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 64 * 2**20,) * 2)
for path in sys.argv[2:]:
    try:
        bl.load(path)
    except ValueError as error:
        print(error)
"""
    messages = write_oversized_files(source := create_file(), tmp_path)
    command = [sys.executable, "-c", program, source, *messages]
    child = subprocess.run(command, capture_output=True, text=True, timeout=120)
    for path in messages:
        path.unlink()
    assert child.returncode == 0, child.stderr
    for message, line in zip(messages.values(), child.stdout.splitlines(), strict=True):
        assert message in line
