"""The result of a comparison, as arrays, a table and a plot."""

from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import matplotlib.pyplot as plt
lazy from matplotlib.axes import Axes

from bandit_lib.core import tables
from bandit_lib.core.types import FloatArray, IntArray
from bandit_lib.core.validation import check_integer

_LINE_STYLES = ("-", "--", "-.", ":")


def _compute_standard_error(runs: FloatArray) -> FloatArray:
    if len(runs) == 1:
        return np.full(runs.shape[1:], np.nan)
    return np.asarray(runs.std(axis=0, ddof=1) / np.sqrt(len(runs)))


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """The result of `compare`. Prints as a table."""

    regret: dict[Any, FloatArray]
    """For each policy, runs × steps of cumulative regret, or runs × episodes of each
    episode's regret."""
    seconds: dict[Any, FloatArray]
    """For each policy, the elapsed time of each run."""
    recorded: IntArray
    """The step or episode of each column, counted from 1."""
    unit: str
    """``"step"`` or ``"episode"``."""
    mean_episode_regret: dict[Any, FloatArray] | None = None
    """For each policy, each run's mean over all episodes, recorded or not."""

    def final(self, name: Any) -> FloatArray:
        """Return each run's regret at the last step, or its mean over all episodes.

        ``name`` is the policy's key in the call of `compare`.
        """
        if self.mean_episode_regret is not None:
            return self.mean_episode_regret[name]
        regret = self.regret[name]
        return regret[:, -1] if self.unit == "step" else regret.mean(axis=1)

    def plot(self, ax: Axes | None = None, *, smooth: int = 1) -> Axes:
        """Draw the mean regret, with a band of two standard errors over the runs.

        ``smooth`` is the number of adjacent columns to average, which is useful for episodes.

        ``ax`` is the Matplotlib axes to draw on; by default a new figure is created.
        """
        ax = ax or plt.subplots()[1]
        starts = np.arange(0, len(self.recorded), check_integer(smooth, "smooth"))
        sizes = np.diff(starts, append=len(self.recorded))
        x = np.add.reduceat(self.recorded, starts) / sizes
        lines = []
        for index, (name, regret) in enumerate(self.regret.items()):
            runs = np.add.reduceat(regret, starts, axis=1) / sizes
            mean, band = runs.mean(axis=0), 2 * _compute_standard_error(runs)
            style = _LINE_STYLES[index % len(_LINE_STYLES)]
            lines += ax.plot(x, mean, linestyle=style, label=str(name))
            color = lines[-1].get_color()
            ax.fill_between(x, mean - band, mean + band, color=color, alpha=0.2, lw=0)
        for text in ax.legend(lines, map(str, self.regret)).get_texts():
            text.set_parse_math(False)
        ax.set_xlabel(self.unit)
        ax.set_ylabel("cumulative regret" if self.unit == "step" else self._metric_name)
        return ax

    @property
    def _metric_name(self) -> str:
        return "regret" if self.unit == "step" else "regret per episode"

    def _format_cells(self) -> tables.Cells:
        rows = [["policy", self._metric_name, "standard error", "seconds per run"]]
        for name in self.regret:
            final, seconds = self.final(name), self.seconds[name]
            values = final.mean(), _compute_standard_error(final), seconds.mean()
            cells = map(tables.format_number, values, (4, 2, 2), strict=True)
            rows.append([str(name), *cells])
        return rows

    def __repr__(self) -> str:
        return tables.format_text(self._format_cells())

    def _repr_html_(self) -> str:
        return tables.format_html(self._format_cells())
