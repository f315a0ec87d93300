"""All input formats give the same result, and invalid input raises a specific error."""

import collections
import copy
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tests.catalogue import ARMS, LEARNERS, POLICIES
from tests.contract.harness import (
    PROBE_CONTEXTS,
    assert_predictions_close,
    assert_rejected,
    create_trained_policy,
    for_all_policies,
    for_contextual_policies,
    for_log_accepting_policies,
    generate_log,
    parametrize_entries,
    predict_probe,
    record_behavior,
    to_named_context,
)

Visitor = collections.namedtuple("Visitor", ["spend", "age"])
COLUMNS = ["age", "spend"]
for_policies_without_columns = parametrize_entries(
    lambda entry: entry.contextual and not entry.has_prior
)

# Each converter takes integers in the order of COLUMNS. Labelled formats reverse it.
CONTEXT_CONVERTERS = {
    "list": lambda x: x.tolist(),
    "tuple": tuple,
    "float32": lambda x: x.astype(np.float32),
    "uint8": lambda x: x.astype(np.uint8),
    "big-endian": lambda x: x.astype(">f8"),
    "strided": lambda x: x.repeat(2)[::2],
    "read-only": lambda x: np.broadcast_to(x, x.shape),
    "decimals": lambda x: [Decimal(value) for value in x],
    "dict": lambda x: {"spend": x[1], "age": int(x[0])},
    "named tuple": lambda x: Visitor(x[1], x[0]),
    "pandas Series": lambda x: pd.Series(x[::-1], COLUMNS[::-1]),
    "unlabelled Series": pd.Series,
    "Polars Series": pl.Series,
    "pandas row": lambda x: pd.DataFrame([x[::-1]], columns=COLUMNS[::-1]),
    "Polars row": lambda x: pl.DataFrame({"spend": x[1:], "age": x[:1]}),
}
BATCH_CONVERTERS = {
    "lists": lambda X: X.tolist(),
    "Fortran int16": lambda X: np.asfortranarray(X, np.int16),
    "objects": lambda X: X.astype(object),
    "records": lambda X: [{"spend": s, "age": a} for a, s in X],
    "structured": lambda X: np.rec.fromarrays(X.T[::-1], names=COLUMNS[::-1]),
    "columns": lambda X: {"spend": X[:, 1], "age": X[:, 0].tolist()},
    "pandas": lambda X: pd.DataFrame(X, range(99, 99 - len(X), -1), COLUMNS)[
        COLUMNS[::-1]
    ],
    "nullable": lambda X: pd.DataFrame(X, columns=COLUMNS).astype({"age": "Int64"}),
    "Polars": lambda X: pl.DataFrame({"spend": X[:, 1], "age": X[:, 0].astype(int)}),
}
INTEGER_CONTEXTS = np.random.default_rng(0).integers(3, size=(6, 2)).astype(float)


@for_contextual_policies
def test_single_context_formats_are_equivalent(entry):
    initial = create_trained_policy(entry, convert_context=to_named_context)

    def run_policy(convert):
        policy, choices = copy.deepcopy(initial), []
        for x in INTEGER_CONTEXTS[:3]:
            choices.append(policy.select(convert(x)))
            policy.update(choices[-1], 1, convert(x))
        return choices, np.array(policy.predict(convert(INTEGER_CONTEXTS[3]))).tolist()

    for name, convert in CONTEXT_CONVERTERS.items():
        assert run_policy(convert) == run_policy(np.array), name


@for_all_policies
def test_batch_formats_are_equivalent(entry):
    initial = create_trained_policy(entry, convert_context=to_named_context)
    (arms, rewards, _) = generate_log(6)

    def run_policy(convert, convert_column):
        policy = copy.deepcopy(initial)
        if "logs" not in entry.unsupported:
            policy.update_many(
                convert_column(arms),
                convert_column(rewards.tolist()),
                convert(INTEGER_CONTEXTS),
            )
        return policy.select_many(convert(INTEGER_CONTEXTS)), predict_probe(
            policy
        ).tolist()

    column_types = [np.array, pd.Series, pl.Series, tuple, lambda v: pd.Categorical(v)]
    for index, (name, convert) in enumerate(BATCH_CONVERTERS.items()):
        assert run_policy(convert, column_types[index % 5]) == run_policy(
            np.array, list
        ), name


@for_contextual_policies
def test_per_arm_contexts_match_shared_contexts(entry):
    policy = create_trained_policy(entry, convert_context=to_named_context)
    rows = INTEGER_CONTEXTS[:3] + np.eye(3, 2)
    expected = [policy.predict(x).mean[arm] for arm, x in enumerate(rows)]
    for x in (
        rows,
        [to_named_context(x) for x in rows],
        pd.DataFrame(rows, ARMS, COLUMNS).iloc[::-1, ::-1],
        dict(zip(ARMS[::-1], rows[::-1], strict=True)),
        dict(zip(ARMS[::-1], map(to_named_context, rows[::-1]), strict=True)),
    ):
        np.testing.assert_allclose(policy.predict(x).mean, expected, atol=1e-9)
    np.testing.assert_allclose(policy.predict_many([rows]).mean[0], expected, atol=1e-9)
    with assert_rejected(policy, ValueError, r"x lacks the arms \['c'\]"):
        policy.select({"a": rows[0], "b": rows[1]})


@pytest.mark.parametrize(
    "names", [[7, -1, 0], [("sms", 1), ("sms", 2), (0, (1,))], ["<b>$x_1$", "", "ü"]]
)
@for_all_policies
def test_arm_names_keep_their_value_and_type(entry, names):
    policy = create_trained_policy(entry, names, rounds=8)
    reference = create_trained_policy(entry, rounds=8)
    assert policy.arms == names
    assert np.array_equal(predict_probe(policy), predict_probe(reference))
    for name in names:
        allowed = [name]
        selected = [
            policy.select(PROBE_CONTEXTS[0], allowed=allowed),
            policy.decide(PROBE_CONTEXTS[0], allowed=allowed)[0],
            *policy.select_many(PROBE_CONTEXTS, allowed=allowed),
            *policy.select_many(PROBE_CONTEXTS, allowed=[allowed, allowed]),
        ]
        assert all(type(a) is type(name) and a == name for a in selected)


@for_log_accepting_policies
def test_input_arrays_are_copied(entry):
    names, (arms, rewards, X), x = list(ARMS), generate_log(20), np.array([0.1, 0.2])
    policy, reference = entry.create(names, seed=0), entry.create(ARMS, seed=0)
    policy.update_many(arms, rewards, X)
    policy.update("a", 1, x)
    reference.update_many(*generate_log(20))
    reference.update("a", 1, x.copy())
    assert np.array_equal(X, generate_log(20)[2])
    rewards[:], X[:], x[:], names[:] = 0, 0, 0, []
    assert record_behavior(policy) == record_behavior(reference)


@for_all_policies
def test_invalid_arm_or_reward_is_rejected(entry):
    policy = create_trained_policy(entry)
    for arm, reward, error, message in [
        ("z", 1, ValueError, r"unknown arm 'z'; the arms are \['a', 'b', 'c'\]"),
        (-1, 1, ValueError, "unknown arm -1"),
        (["a"], 1, TypeError, "not the name of one arm"),
        ("a", np.nan, ValueError, "reward is NaN"),
        ("a", -np.inf, ValueError, "reward is infinite"),
        ("a", 10**400, ValueError, "reward is infinite"),
        ("a", 1e200, ValueError, "reward is 1e.200, beyond the limit"),
        ("a", "1", TypeError, "reward must be a number, not '1'"),
        ("a", None, TypeError, "reward must be a number, not None"),
        ("a", [1, 0], TypeError, "reward must be a number"),
    ]:
        with assert_rejected(policy, error, message):
            policy.update(arm, reward, PROBE_CONTEXTS[0])


INCOMPLETE_CONTEXTS = [
    ([np.nan, 0], ValueError, "position 0 is NaN"),
    ({"age": 1}, ValueError, r"lacks the features \['spend'\]"),
    ({"age": 1, "spend": None}, ValueError, "column 'spend' is NaN or missing"),
]
INVALID_CONTEXTS = [
    ({"age": 0, "spend": np.inf}, ValueError, "column 'spend' is infinite"),
    ([0, 1, 2], ValueError, "has 3 features, but earlier ones had 2"),
    (np.zeros((2, 2)), ValueError, r"shape \(2, 2\)"),
    (None, ValueError, "x is missing"),
    ([1j, 0], TypeError, "must be a number"),
    ({"age": 1, "spend": 1, "id": 1}, ValueError, r"unknown features \['id'\]"),
    ({"age": "old", "spend": 1}, TypeError, "column 'age' must be a number"),
]


@for_contextual_policies
def test_invalid_context_is_rejected(entry):
    policy = create_trained_policy(entry, convert_context=to_named_context)
    location = "column 'spend'" if entry.raw_rows else "position 1"
    cases = [*INVALID_CONTEXTS, ([0, np.inf], ValueError, f"{location} is infinite")]
    for x, error, message in cases if entry.raw_rows else cases + INCOMPLETE_CONTEXTS:
        if x is None and entry.optional_context:
            continue
        with assert_rejected(policy, error, message):
            for call in (policy.select, policy.decide, policy.predict):
                with pytest.raises(error, match=message):
                    call(x)
            policy.update("a", 1, x)


@for_contextual_policies
def test_invalid_table_error_names_row_and_column(entry):
    policy = create_trained_policy(entry, convert_context=to_named_context)
    valid = [1.0, 2.0, 3.0]
    text = {"age": valid, "spend": ["low", "high", "low"]}
    advice = "Convert the text" if entry.raw_rows else "Only AutoKMTL"
    tables = [
        (pd.DataFrame(text), f"row 0, column 'spend'.*{advice}"),
        (pl.DataFrame(text), f"row 0, column 'spend'.*{advice}"),
        (
            pl.DataFrame({"age": [1, np.inf, 3], "spend": valid}, strict=False),
            "row 1, column 'age'",
        ),
        (pd.DataFrame(np.ones((3, 2)), columns=["age"] * 2), "one column named 'age'"),
        (pl.DataFrame(dict.fromkeys([*COLUMNS, "id"], valid)), r"features \['id'\]"),
    ]
    if not entry.raw_rows:
        tables += [
            (
                pd.DataFrame({"age": valid, "spend": [1, 2, None]}),
                "row 2, column 'spend'",
            ),
            (
                pl.DataFrame({"age": [1, None, 3], "spend": valid}),
                "row 1, column 'age'",
            ),
            (pl.DataFrame({"age": valid}), r"lacks the features \['spend'\]"),
        ]
    for X, message in tables:
        with assert_rejected(policy, ValueError, message):
            with pytest.raises(ValueError, match=message):
                policy.select_many(X)
            policy.update_many(ARMS, [0, 1, 0], X)


@parametrize_entries(lambda entry: entry.raw_rows)
def test_all_forms_of_a_missing_value_are_equivalent(entry):
    initial = create_trained_policy(entry, convert_context=to_named_context)
    behaviors = []
    for x in (
        [1, np.nan],
        {"age": 1},
        {"age": 1, "spend": None},
        pd.DataFrame({"age": [1], "spend": [pd.NA]}),
        pl.DataFrame({"age": [1]}),
    ):
        policy = copy.deepcopy(initial)
        policy.update(policy.select(x), 1, x)
        scores = np.array(policy.predict(x))
        assert np.isfinite(scores).all()
        behaviors.append([scores.tolist(), record_behavior(policy)])
    assert behaviors == behaviors[:1] * 5


@for_policies_without_columns
def test_named_context_after_unnamed_contexts_is_rejected(entry):
    policy = create_trained_policy(entry)
    with assert_rejected(policy, ValueError, "earlier ones had no names"):
        policy.select({"spend": 1, "age": 0})


@for_policies_without_columns
def test_rejected_first_call_does_not_fix_feature_count(entry):
    policy = entry.create(ARMS, seed=0)
    with assert_rejected(policy, ValueError, "shape"):
        policy.select(np.ones((2, 5)))
    with assert_rejected(policy, ValueError, "100,001 features.*PCA"):
        policy.select(np.ones(100_001))


@for_log_accepting_policies
def test_update_many_with_invalid_row_does_not_modify_state(entry):
    policy, (arms, rewards, X) = create_trained_policy(entry), generate_log(10)
    invalid_logs = [
        (([*arms[:-1], "z"], rewards, X), "unknown arm 'z' in row 9"),
        ((arms, [*rewards[:-1], None], X), "rewards at row 9 is NaN"),
        ((arms, rewards[:-1], X), "10 arms but 9 rewards"),
        ((arms, rewards, X[:-1]), "10 arms but 9 rows"),
    ]
    if entry.contextual:
        invalid_logs.append(
            ((arms, rewards, [*X[:-1], [0, np.inf]]), "row 9, column (1|'spend')")
        )
    for log, message in invalid_logs:
        with assert_rejected(policy, ValueError, message):
            policy.update_many(*log)


@parametrize_entries(
    lambda entry: "logs" not in entry.unsupported and not entry.self_tuning
)
def test_update_many_matches_sequential_updates(entry):
    batched = create_trained_policy(entry, rounds=5)
    sequential = create_trained_policy(entry, rounds=5)
    for row_count in (0, 1, 70, 3):
        batched.update_many(*generate_log(row_count, seed=row_count))
        for row in zip(*generate_log(row_count, seed=row_count), strict=True):
            sequential.update(*row)
        assert_predictions_close(batched, sequential)


@parametrize_entries(lambda entry: "logs" in entry.unsupported)
def test_logged_rewards_are_rejected_if_unsupported(entry):
    policy = create_trained_policy(entry)
    with assert_rejected(policy, ValueError, "late|logged"):
        policy.update_many(*generate_log(5))
    with assert_rejected(policy, ValueError, "late|logged"):
        policy.update("a", 1, PROBE_CONTEXTS[0])


@parametrize_entries(entries=POLICIES | LEARNERS)
def test_invalid_constructor_arguments_are_rejected(entry):
    for arms, options, error, message in [
        (["a", "b", "a"], {}, ValueError, "'a' is listed 2 times"),
        ([["a"], "b", "c"], {}, TypeError, "hashable"),
        (ARMS, {"explore": 1.5}, ValueError, r"explore must be in \[0, 1\]"),
        (ARMS, {"seed": -1}, ValueError, "seed must be"),
        (ARMS, {"seed": "one"}, TypeError, "seed must be"),
    ]:
        with pytest.raises(error, match=message):
            entry.create(arms, **options)
