import copy
import functools
import io
import signal
import threading
import warnings

import joblib
import numpy as np
import pandas as pd
import pytest
import threadpoolctl
import tqdm
from matplotlib.figure import Figure

import bandit_lib as bl
from bandit_lib.experiments import comparison
from tests.catalogue import POLICIES
from tests.contract.harness import (
    create_trained_policy,
    parametrize_entries,
    record_behavior,
)

BERNOULLI_ENV = bl.envs.Bernoulli({"a": 0.2, "b": 0.5, "c": 0.6})
RELATED_ARMS_ENV = bl.envs.RelatedArms(3)


class ConstantPolicy:
    def __init__(self, arm):
        self.arm = arm

    def select(self, x):
        return self.arm

    def update(self, arm, reward, x):
        pass


class PolicyWrapper:
    """A proxy without ``simulate_rounds``, so `compare` calls it once per round."""

    def __init__(self, policy):
        self.policy = policy

    def select(self, x):
        return self.policy.select(x)

    def update(self, arm, reward, x):
        self.policy.update(arm, reward, x)

    def reseed(self, seed):
        self.policy.reseed(seed)


def create_spy(on_update):
    """Return a policy whose ``update`` calls ``on_update``, also in deep copies."""
    policy = ConstantPolicy(0)
    policy.update = lambda *arguments: on_update(*arguments)
    return policy


def run_experiment(**options):
    policies = {"Thompson": bl.Thompson(3), "LinUCB": bl.LinUCB(3)}
    env = bl.envs.Table(np.eye(3), [[0.1, 0.5, 0.9]] * 3, clicks=True, resample=True)
    result = bl.compare(policies, env, 150, runs=3, seed=7, **options)
    return {name: regret.tolist() for name, regret in result.regret.items()}


def test_regret_is_cumulative_sum_of_gaps():
    result = bl.compare(
        {"a": ConstantPolicy("a"), "c": ConstantPolicy("c")}, BERNOULLI_ENV, 50, runs=2
    )
    np.testing.assert_allclose(result.regret["a"], [0.4 * np.arange(1, 51)] * 2)
    assert not result.regret["c"].any()


@parametrize_entries(lambda entry: not entry.contextual)
def test_compiled_loop_matches_single_calls(entry):
    policy = entry.create(["c", "a", "b"], explore=0.1)
    policies = {"compiled": policy, "called": PolicyWrapper(policy)}
    regret = bl.compare(policies, BERNOULLI_ENV, 300, runs=2, seed=0).regret
    assert np.array_equal(regret["compiled"], regret["called"])


def test_policies_are_not_modified_and_runs_differ():
    policy = create_trained_policy(POLICIES["Thompson"])
    original = copy.deepcopy(policy)
    regret = bl.compare({"policy": policy}, BERNOULLI_ENV, 200, runs=3, seed=0).regret[
        "policy"
    ]
    assert len(set(map(tuple, regret))) == 3
    assert record_behavior(policy) == record_behavior(original)


def test_policies_receive_identical_contexts_and_noise():
    first, second = [], []
    policies = {
        "first": create_spy(lambda arm, reward, x: first.append((reward, *x))),
        "randomized": bl.LinUCB(3, explore=0.5),
        "second": create_spy(lambda arm, reward, x: second.append((reward, *x))),
    }
    bl.compare(policies, RELATED_ARMS_ENV, 20, runs=2, episodes=2, seed=0)
    assert first == second
    assert len(set(first)) == 80


def test_pretrained_policy_receives_named_features():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["u", "v"])
    policy = bl.LinUCB([False, True], bonus=0)
    policy.update_many([True] * 200 + [False] * 200, [*X.u, *-X.u], pd.concat([X, X]))
    env = bl.envs.Classification(X[["v", "u"]], X.u > 0)
    assert bl.compare({"policy": policy}, env, 100, seed=0).final("policy") < 15


def test_learner_persists_across_episodes_and_policy_is_reset():
    env = bl.envs.FiniteModels([[0.1, 0.1, 0.9]])
    policies = {"learner": bl.BayesTransfer(3), "policy": bl.UCB(3)}
    regret = bl.compare(policies, env, 30, episodes=25, seed=0).regret
    assert regret["learner"][0, -10:].mean() < 1
    assert regret["policy"].min() >= 1.6 - 1e-9  # UCB selects each suboptimal arm once


@pytest.mark.parametrize(
    ("env", "sizes", "record_every"),
    [(BERNOULLI_ENV, {"steps": 70_000}, 32_768), (RELATED_ARMS_ENV, {"steps": 1100}, 7)]
    + [
        (BERNOULLI_ENV, {"steps": 20, "episodes": 11}, record_every)
        for record_every in (4, 50)
    ],
)
def test_record_every_subsamples_full_result(env, sizes, record_every):
    run = functools.partial(bl.compare, {"": bl.UCB(3)}, env, **sizes, runs=2, seed=0)
    full, subsampled = run(), run(record_every=record_every)
    length = full.recorded[-1]
    assert subsampled.recorded.tolist() == [
        *range(record_every, length, record_every),
        length,
    ]
    assert np.array_equal(
        subsampled.regret[""], full.regret[""][:, subsampled.recorded - 1]
    )
    assert np.array_equal(subsampled.final(""), full.final(""))


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_results_are_independent_of_n_jobs(backend):
    with joblib.parallel_config(backend):
        assert run_experiment(n_jobs=2) == run_experiment()


def test_dask_backend_matches_sequential_result():
    distributed = pytest.importorskip("distributed")
    cluster_options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "processes": True,
    }
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, **cluster_options
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        with joblib.parallel_config("dask"):
            remote = run_experiment()
        executed_counts = client.run(
            lambda dask_worker: dask_worker.state.executed_count
        )
    assert remote == run_experiment()
    assert sum(executed_counts.values()) > 0


def get_thread_counts():
    return {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}


def test_blas_is_limited_to_one_thread_and_restored():
    during = []
    with threadpoolctl.threadpool_limits(2):
        before = get_thread_counts()
        spy = create_spy(lambda *_: during.append(get_thread_counts()))
        bl.compare({"": spy}, RELATED_ARMS_ENV, 1)
        assert (during, get_thread_counts()) == ([{1}], before)


def test_threading_backend_limits_blas_to_one_thread_and_restores_it():
    # The runs overlap, and the first ends while the second is still in progress.
    first_started, second_started, first_finished = (
        threading.Event() for _ in range(3)
    )
    during = []

    def get_blas_thread_counts():
        pools = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
        return {pool["num_threads"] for pool in pools}

    def update_first(*_):
        first_started.set()
        assert second_started.wait(timeout=60)
        during.append(get_blas_thread_counts())

    def update_second(*_):
        second_started.set()
        assert first_finished.wait(timeout=60)
        during.append(get_blas_thread_counts())

    first, second = create_spy(update_first), create_spy(update_second)
    second.reseed = lambda seed: first_started.wait(timeout=60)
    # The third run starts only when the first has released its worker.
    third = create_spy(lambda *_: None)
    third.reseed = lambda seed: first_finished.set()
    policies = {"first": first, "second": second, "third": third}
    config = joblib.parallel_config("threading")
    with threadpoolctl.threadpool_limits(2), config:
        assert get_blas_thread_counts() == {2}
        bl.compare(policies, RELATED_ARMS_ENV, 1, n_jobs=2)
        assert (during, get_blas_thread_counts()) == ([{1}, {1}], {2})


def test_keyboard_interrupt_stops_compiled_run():
    interrupt_timer = threading.Timer(0, signal.raise_signal, [signal.SIGINT])

    class InterruptingEnvironment(bl.envs.Bernoulli):
        block_index = 0

        def rounds(self, steps, rng):
            for self.block_index, block in enumerate(super().rounds(steps, rng)):
                if self.block_index == 2:
                    interrupt_timer.start()
                assert self.block_index < 1000, "Ctrl-C was ignored"
                yield block

    env = InterruptingEnvironment([0.4, 0.5])
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            bl.compare({"": bl.UCB(2)}, env, 10**12, record_every=10**9)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert env.block_index >= 2


def test_progress_bar_counts_rounds_and_can_be_disabled(monkeypatch, capsys):
    def create_undelayed_bar(*args, **options):
        return tqdm.tqdm(
            *args, **options | {"delay": 0, "mininterval": 0, "disable": False}
        )

    monkeypatch.setattr(comparison, "tqdm", create_undelayed_bar)
    run_experiment(progress=False)
    assert capsys.readouterr() == ("", "")
    bl.compare({"UCB": bl.UCB(2)}, bl.envs.Bernoulli([0.1, 0.9]), steps=40_000)
    printed = capsys.readouterr().err
    assert "32768/40000" in printed
    run_experiment(n_jobs=2)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("overrides", "error", "message"),
    [
        ({"policies": [bl.UCB(3)]}, TypeError, "must map names"),
        ({"policies": {}}, ValueError, "policies is empty"),
        ({"policies": {"x": bl.UCB}}, TypeError, "'x' must be an object with select"),
        ({"policies": {"x": bl.UCB(4)}}, ValueError, "from env.arms"),
        ({"policies": {"x": ConstantPolicy("z")}}, ValueError, "select returned 'z'"),
        ({"env": [0.2, 0.5, 0.6]}, TypeError, "from bl.envs"),
        ({"steps": 0}, ValueError, "steps must be at least 1"),
        ({"runs": 1.5}, TypeError, "runs must be a whole number"),
    ],
)
def test_invalid_arguments_are_rejected(overrides, error, message):
    arguments = {"policies": {"UCB": bl.UCB(3)}, "env": BERNOULLI_ENV, "steps": 10}
    with pytest.raises(error, match=message):
        bl.compare(**arguments | overrides)


NAMES = ["<b>$x_1$", r"$\broken{$", "_private", ("a", 1)]
RESULT = bl.Comparison(
    dict.fromkeys(NAMES, np.array([[1.0, 10], [3, 14]])),
    dict.fromkeys(NAMES, np.array([0.5, 1.5])),
    np.array([5, 10]),
    "step",
)


def test_table_shows_mean_and_standard_error_and_escapes_names():
    assert str(RESULT).splitlines()[1].split() == ["<b>$x_1$", "12.00", "2.0", "1.0"]
    assert "<td><code>&lt;b&gt;$x_1$</code></td><td>12.00</td>" in RESULT._repr_html_()
    policy = bl.UCB(["<b>$x_1$"])
    assert repr(policy) == "UCB(['<b>$x_1$'])"
    assert not hasattr(policy, "_repr_html_")


def test_plot_shows_mean_and_band_and_does_not_parse_names():
    with warnings.catch_warnings(action="error"):
        ax = RESULT.plot(Figure().subplots())
        ax.figure.savefig(io.BytesIO(), format="png")
    assert ax.lines[0].get_xydata().tolist() == [[5, 2], [10, 12]]
    corners = set(map(tuple, ax.collections[0].get_paths()[0].vertices.round(9)))
    assert corners == {(5, 0), (5, 4), (10, 8), (10, 16)}
    labels = ax.get_legend().get_texts()
    assert [label.get_text() for label in labels] == list(map(str, NAMES))
    assert not any(label.get_parse_math() for label in labels)
    smooth = RESULT.plot(Figure().subplots(), smooth=2)
    assert smooth.lines[0].get_xydata().tolist() == [[7.5, 7]]
