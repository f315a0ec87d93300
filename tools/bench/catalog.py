"""Catalogues and serving: regret, slates, refits, raw rows and replaced arms."""

import copy
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice, product
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

import bandit_lib as bl
from tools.bench import vowpal_wabbit
from tools.bench.problems import Problem
from tools.bench.rounds import Feedback, run_slate_rounds
from tools.bench.timing import format_duration, measure_cpu_time
from tools.notebooks import CHAPTERS

sys.path.append(str(CHAPTERS))  # The simulation is that of chapter 24.

from booktools.catalog import (
    SLATE_SIZE,
    BilinearThompson,
    Catalog,
    compute_relative_regret,
    simulate_hours,
)

ARMS = range(200)
TEST_SEEDS = range(1, 13)
BASELINE_SETTINGS = list(product((1000, 3000, 10_000), (0.015, 0.03, 0.06)))
"""The pairs of ridge and noise_std that are tried on seed 0."""


def _format_row(
    name: str,
    value: float,
    baseline: str,
    reference: float,
    format_value: Any = format_duration,
) -> list[str]:
    return [
        name,
        format_value(value),
        baseline,
        format_value(reference),
        f"{value / reference:.2g}",
    ]


def _create_policy(catalog: Catalog, seed: int, arms: range = ARMS) -> bl.AutoKMTL:
    return bl.AutoKMTL(arms, catalog.get_features(arms), seed=seed)


def _measure_regret() -> Iterator[list[str]]:
    catalogs = {seed: Catalog.from_movielens(seed) for seed in (0, *TEST_SEEDS)}

    def compute_regret(seed: int, setting: tuple[float, float] | None = None) -> float:
        catalog = catalogs[seed]
        policy = (
            BilinearThompson(ARMS, catalog, *setting, seed)
            if setting
            else _create_policy(catalog, seed)
        )
        return compute_relative_regret(
            islice(simulate_hours(policy, catalog, seed), 48)
        )

    best = min(BASELINE_SETTINGS, key=partial(compute_regret, 0))
    regret, reference = (
        fmean(compute_regret(seed, setting) for seed in TEST_SEEDS)
        for setting in (None, best)
    )
    yield _format_row(
        "Regret in 48 hours",
        regret,
        "Tuned bilinear Thompson sampling",
        reference,
        "{:.2f}".format,
    )


def _measure_slates(catalog: Catalog, arm_count: int, round_count: int) -> list[str]:
    rng, arms = np.random.default_rng(0), range(arm_count)
    visitors = rng.integers(len(catalog.users), size=round_count)
    X = pd.DataFrame(catalog.users).to_numpy()[visitors]
    films = pd.DataFrame(catalog.get_features(arms)).astype(float)
    features = (films / films.max()).to_numpy()  # keeps the genres sparse
    clicks = rng.random((round_count, arm_count)) < catalog.get_rates(visitors, arms)
    problem = Problem(X, clicks.astype(np.float64), 200)
    policy = bl.AutoKMTL(arms, features, seed=0)

    def update(batch: list[Feedback[Any]]) -> None:
        arms, rewards, contexts = zip(*batch, strict=True)
        policy.update_many(arms, rewards, np.array(contexts))

    select = partial(policy.select_top_k, SLATE_SIZE)
    seconds = run_slate_rounds(
        select, update, X, problem.rewards.tolist(), problem.batch_size
    )
    reference = vowpal_wabbit.time_slates(problem, features, SLATE_SIZE)
    name = f"Top {SLATE_SIZE} of {arm_count:,} arms, over {round_count:,} rounds"
    return _format_row(
        name, seconds / round_count, "Vowpal Wabbit", reference / round_count
    )


def _measure_serving() -> Iterator[list[str]]:
    X, _, rewards = bl.envs.Clicks().sample(40_000, seed=0)
    arms = np.random.default_rng(0).integers(5, size=len(X))
    clicks, policy = rewards[np.arange(len(X)), arms], bl.AutoKMTL(5, seed=0)
    policy.update_many(arms[:10_000], clicks[:10_000], X[:10_000])
    policy.select(X[0])
    raw_policy = copy.deepcopy(policy)
    with ThreadPoolExecutor(1) as executor:
        durations: list[float] = []
        start = time.perf_counter()
        refit = executor.submit(
            policy.update_many, arms[10_000:], clicks[10_000:], X[10_000:]
        )
        previous = start
        while not durations or not refit.done():
            policy.select(X[0])
            durations.append((now := time.perf_counter()) - previous)
            time.sleep(0.001)
            previous = now + 0.001  # a wait for the interpreter lock counts as latency
        refit.result()
        refit_seconds = time.perf_counter() - start
    yield _format_row(
        "The longest `select` during a refit",
        max(durations),
        "The refit",
        refit_seconds,
    )

    # An array holds only numbers, so the reference is a policy on the numeric columns.
    numbers = pd.DataFrame(X[:10_000]).select_dtypes("number")
    numeric_policy = bl.AutoKMTL(5, seed=0)
    numeric_policy.update_many(arms[:10_000], clicks[:10_000], numbers)
    reference = measure_cpu_time(
        partial(numeric_policy.select, numbers.to_numpy()[0]), 300
    )
    rows = {
        "mapping": X[0],
        "one-row pandas frame": pd.DataFrame(X[:1]),
        "one-row Polars frame": pl.DataFrame(X[:1]),
    }
    for name, row in rows.items():
        seconds = measure_cpu_time(partial(raw_policy.select, row), 300)
        yield _format_row(
            f"`select` on a raw {name}",
            seconds,
            "An array of its numeric columns",
            reference,
        )


def _run_churn(catalog: Catalog, replaced_count: int) -> tuple[float, float, float]:
    """Return the time of an hour, the file size in MB and the regret, in hours 481 to 500.

    The first 480 hours each replace ``replaced_count`` arms, and the others replace all.
    """
    policy = _create_policy(catalog, 0)
    list(islice(simulate_hours(policy, catalog, 0, 100, replaced_count), 480))
    hours = simulate_hours(policy, catalog, 1, 100, len(ARMS))
    start = time.process_time()
    regret = compute_relative_regret(islice(hours, 20))
    seconds = (time.process_time() - start) / 20
    with tempfile.TemporaryDirectory() as directory:
        policy.save(path := Path(directory) / "policy.bandit")
        return seconds, path.stat().st_size / 1e6, regret


def _measure_churn(catalog: Catalog) -> Iterator[list[str]]:
    formats = {
        "Time of an hour": format_duration,
        "File size": "{:.2g} MB".format,
        "Regret": "{:.2f}".format,
    }
    results = zip(
        formats.items(), _run_churn(catalog, 200), _run_churn(catalog, 10), strict=True
    )
    for (name, format_value), value, reference in results:
        name = f"{name}, after 100,000 replaced arms"
        yield _format_row(
            name, value, "After 8,800, and as many rewards", reference, format_value
        )


def benchmark_catalog() -> Iterator[list[str]]:
    """`AutoKMTL` with its defaults. A ratio below 1 is in its favour.

    The [catalogue](../24_catalogue.ipynb) has 200 films, of which 10 are replaced every
    hour. Regret is relative to uniform play and averaged over twelve seeds; the baseline has
    the best of nine settings on another. A round of slates includes learning from its three
    rewards, in batches of 200 rounds. Vowpal Wabbit has the films' features as action
    features, and learns from the shown action alone, which is its faster way. The refit is
    an `update_many` of 30,000 rows of `Clicks` in another thread, in wall-clock time; a full
    garbage collection stops every thread, and dominates that row if one occurs. In
    the last three rows, time and regret are means over 20 final hours, each of which
    replaces all 200 films. That time varies with the refits that fall in those hours.
    """
    yield ["Measure", "`AutoKMTL`", "Baseline", "Baseline's value", "Ratio"]
    yield from _measure_regret()  # This also loads the compiled code.
    catalog = Catalog.from_movielens(0)
    yield _measure_slates(catalog, 200, 2000)
    yield _measure_slates(catalog, 2000, 600)
    yield from _measure_serving()
    yield from _measure_churn(catalog)
