# Exported from chapters/18_unknown_models.ipynb.
# Edit it there, and run `make refresh`.
"""Gibbs and split-merge sampling of a Dirichlet-process mixture of finished tasks."""

import math
from dataclasses import dataclass

import numpy as np

from bandit_lib.core.compilation import jit
from bandit_lib.core.types import FloatArray, IntArray
from bandit_lib.persistence.declaration import serializable
from bandit_lib.transfer.bayes.components import (
    MixtureComponents,
    compute_log_marginal_likelihood,
    create_components,
    update_component,
)
from bandit_lib.transfer.bayes.scale import RewardScale, compute_median


@jit
def allocate_sequentially(
    components: MixtureComponents,
    data: tuple[FloatArray, FloatArray],
    labels: IntArray,
    tasks: IntArray,
    quantiles: FloatArray,
) -> float:
    """Add ``tasks`` to ``components``, and return the log probability of their labels.

    A label of -1 is first sampled, by inverting its distribution at ``quantiles``.
    """
    log_probability, log_odds = 0.0, np.empty(len(components.mean))
    for step, j in enumerate(tasks):
        task, log_total, needs_new = (data[0][j], data[1][j]), -np.inf, True
        for g, count in enumerate(components.task_counts):
            log_odds[g] = -np.inf
            if count > 0 or needs_new:  # the first empty row is the new component
                needs_new = needs_new and count > 0
                log_z = compute_log_marginal_likelihood(components, g, *task)[0]
                log_odds[g] = math.log(max(count, 1.0)) + log_z
                log_total = np.logaddexp(log_total, log_odds[g])
        if labels[j] < 0:
            mass = quantiles[step]
            for g in range(len(log_odds)):
                if mass >= 0 and log_odds[g] > -np.inf:
                    labels[j], mass = g, mass - math.exp(log_odds[g] - log_total)
        log_probability += log_odds[labels[j]] - log_total
        update_component(components, labels[j], *task)
    return log_probability


@jit
def score_variance_grid(
    grid: MixtureComponents, data: tuple[FloatArray, FloatArray], tasks: IntArray
) -> FloatArray:
    """Add all ``tasks`` to every row of ``grid``, and return each row's ln Z."""
    log_z = np.zeros(len(grid.mean))
    for j in tasks:
        for g in range(len(log_z)):
            log_z[g] += update_component(grid, g, data[0][j], data[1][j])
    return log_z


@serializable("config.mixture", max_components=">0 <=1000")
@dataclass(frozen=True)
class MixtureConfig:
    """The hyperparameters of `BayesTransfer`. Grids are relative to between_variance."""

    within_grid: tuple[float, ...] = (1, 0.4, 0.16, 0.06, 0.025, 0.01, 0.002, 0.0002)
    intercept_grid: tuple[float, ...] = (0, 0.1, 0.5)
    max_components: int = 24
    split_merge_probability: float = 0.3  # of a proposal in each step
    new_component_probability: float = 0.05  # its minimum in a new task's prior
    variance_inflation: float = 3.0  # multiplies mean_variance in a new task's prior
    horizon_inflation: float = 0.01  # lengthens the horizon while few tasks are stored


@dataclass
class SplitMergeSampler:
    """A Markov chain on the component labels of finished tasks."""

    data: tuple[FloatArray, FloatArray]  # precisions and sample means, tasks × arms
    scale: RewardScale
    config: MixtureConfig
    rng: np.random.Generator

    def __post_init__(self) -> None:
        within, intercept = self.config.within_grid, self.config.intercept_grid
        grid = np.array([within * len(intercept), np.repeat(intercept, len(within))])
        self.variance_grid = self.scale.between_variance * grid  # a column per pair
        self.arm_count = self.data[0].shape[1]

    def fit_grid(self, tasks: IntArray) -> tuple[MixtureComponents, int, float]:
        """Return the grid fitted to ``tasks``, a sampled row, and ln of the mean Z."""
        grid = create_components(self.variance_grid, self.arm_count, self.scale)
        log_z = score_variance_grid(grid, self.data, tasks)
        row = int((log_z + self.rng.gumbel(size=len(log_z))).argmax())  # Gumbel-max
        return grid, row, np.logaddexp.reduce(log_z) - math.log(len(log_z))

    def allocate_tasks(
        self, components: MixtureComponents, labels: IntArray, tasks: IntArray
    ) -> float:
        """Call `allocate_sequentially` with uniform random quantiles."""
        quantiles = self.rng.random(len(tasks))
        return allocate_sequentially(components, self.data, labels, tasks, quantiles)

    def propose_split_or_merge(self, labels: IntArray) -> None:
        """Take one Metropolis–Hastings step, and write its result into ``labels``."""
        anchors = self.rng.choice(len(labels), 2, replace=False)
        first, second = labels[anchors]
        unused = set(range(self.config.max_components)) - set(labels.tolist())
        is_split = first == second
        if min(first, second) < 0 or (is_split and not unused):
            return
        members = np.flatnonzero((labels == first) | (labels == second))
        _, row, log_merged = self.fit_grid(members)

        # The parts of a component are likely to have smaller variances than the whole.
        variances = self.variance_grid.take([row, row], axis=1) / 3
        parts = create_components(variances, self.arm_count, self.scale)
        part_labels = np.where(is_split, -1, labels == second)
        part_labels[anchors] = 0, 1
        self.allocate_tasks(parts, part_labels, anchors)
        is_other = (members != anchors[0]) & (members != anchors[1])
        others = self.rng.permutation(members[is_other])
        log_proposal = self.allocate_tasks(parts, part_labels, others)

        subsets = [members[part_labels[members] == part] for part in (0, 1)]
        log_split = sum(self.fit_grid(s)[2] + math.lgamma(len(s)) for s in subsets)
        log_ratio = log_split - log_merged - math.lgamma(len(members)) - log_proposal
        if -self.rng.exponential() < (log_ratio if is_split else -log_ratio):
            labels[subsets[1]] = min(unused) if is_split else first

    def resample_labels(self, labels: IntArray) -> tuple[IntArray, MixtureComponents]:
        """Return new labels and their components, largest first. -1 marks a new task."""
        labels = labels.copy()
        if len(labels) > 1 and self.rng.random() < self.config.split_merge_probability:
            self.propose_split_or_merge(labels)
        resample_probability = min(max(10 / len(labels), 0.1), 0.5)
        labels[self.rng.random(len(labels)) < resample_probability] = -1

        variances = np.zeros((2, self.config.max_components))
        variances[0] = compute_median(self.variance_grid[0])
        components = create_components(variances, self.arm_count, self.scale)
        for g in sorted(set(labels.tolist()) - {-1}):
            grid, row, _ = self.fit_grid(np.flatnonzero(labels == g))
            for field, fitted in zip(components, grid, strict=True):
                field[g] = fitted[row]
        unassigned = self.rng.permutation(np.flatnonzero(labels < 0))
        self.allocate_tasks(components, labels, unassigned)
        counts = components.task_counts
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        return labels, MixtureComponents(*(field[order] for field in components))
