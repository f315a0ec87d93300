"""Which columns matter to a reward model, and how each arm responds to them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
lazy import matplotlib.pyplot as plt
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from matplotlib.lines import Line2D

from bandit_lib.core import tables
from bandit_lib.core.types import Arm, FloatArray, IntArray
from bandit_lib.core.validation import check_integer
from bandit_lib.features.columns import (
    ColumnType,
    NumericColumn,
    Variable,
)
from bandit_lib.features.variables import list_variables, take_sample
from bandit_lib.models.tuned_model import TunedModel

MAX_VALUES, MAX_PRINTED_ROWS = 12, 15
MARKERS = "os^Dv<>P"
"""One for each plotted arm. With more arms, those with the best rewards are drawn."""
_WEEKDAYS = (
    "Thu",
    "Fri",
    "Sat",
    "Sun",
    "Mon",
    "Tue",
    "Wed",
)  # 1970 began on a Thursday


class Effect(NamedTuple):
    """What one column does to the predicted rewards, averaged over logged contexts."""

    importance: float
    """The standard deviation of an arm's predicted reward as this column varies."""
    choice_importance: float
    """The same for an arm's advantage over the mean of all arms, which changes choices."""
    values: list[Any]
    """Typical values of the column. None stands for a missing value."""
    responses: FloatArray
    """The mean predicted reward with the column set to each value, as values × arms."""
    is_categorical: bool
    """True if the values are categories, which have no order."""


@dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    """What `AutoKMTL.explain` found. Print it for a table, or call `plot`.

    Both leave out the columns that have no effect.

    ``arms`` is as for `Policy`.
    """

    arms: list[Arm]
    effects: dict[Any, Effect]
    """By column name, the most important for the choice first."""

    def plot(self, count: int = 4) -> Figure:
        """Draw each arm's response to the ``count`` most important columns."""
        effects = self._get_relevant_effects()[: check_integer(count, "count")]
        shape = max((len(effects) + 1) // 2, 1), min(len(effects), 2) or 1
        size = 7, 2.6 * shape[0] + 0.5
        figure, axes = plt.subplots(
            *shape, figsize=size, sharey=True, squeeze=False, layout="constrained"
        )
        means = sum(
            (e.responses.mean(axis=0) for _, e in effects), np.zeros(len(self.arms))
        )
        shown = np.sort(np.argsort(-means)[: len(MARKERS)])
        for ax, (name, effect) in zip(axes.flat, effects, strict=False):
            lines = _plot_effect(ax, effect, shown)
            ax.set_xlabel(
                f"{name}{'' if effect.is_categorical else ', by rank'}",
                parse_math=False,
            )
        figure.supylabel("predicted reward", fontsize="medium")
        for ax in axes.flat[len(effects) :]:
            ax.remove()
        if effects:
            names = [str(self.arms[arm]) for arm in shown]
            legend = figure.legend(
                lines, names, loc="outside upper center", ncols=min(len(names), 5)
            )
            for text in legend.get_texts():
                text.set_parse_math(False)
        return figure

    def _get_relevant_effects(self) -> list[tuple[Any, Effect]]:
        return [
            (name, effect) for name, effect in self.effects.items() if effect.importance
        ]

    def _get_rows(self) -> list[tuple[str, ...]]:
        rows: list[tuple[str, ...]] = [
            ("column", "effect on choice", "effect on reward", "best arm")
        ]
        for name, effect in self._get_relevant_effects()[:MAX_PRINTED_ROWS]:
            figures = (
                tables.format_number(v, 2)
                for v in (effect.choice_importance, effect.importance)
            )
            rows.append((str(name), *figures, self._describe_best_arms(effect)))
        return rows

    def _describe_best_arms(self, effect: Effect) -> str:
        best = effect.responses.argmax(axis=1)
        if np.all(best == best[0]):
            return "-"
        labels = np.array(list(map(_format_value, effect.values)))
        if effect.is_categorical:
            parts = [
                (arm, f"at {'/'.join(labels[best == arm][:3])}")
                for arm in dict.fromkeys(best)
            ]
        else:
            starts = np.flatnonzero(np.diff(best, prepend=-1))
            parts = [
                (
                    best[row],
                    f"from {labels[row]}" if row else f"below {labels[starts[1]]}",
                )
                for row in starts
            ]
        text = ", ".join(f"{self.arms[arm]} {where}" for arm, where in parts[:4])
        return text.replace("from missing", "if missing").replace(
            "below missing", "if present"
        )

    def __repr__(self) -> str:
        return tables.format_text(self._get_rows())

    def _repr_html_(self) -> str:
        return tables.format_html(self._get_rows())


def _plot_effect(ax: Axes, effect: Effect, arms: IntArray) -> list[Line2D]:
    positions = np.arange(len(effect.values))
    labels = list(map(_format_value, effect.values))
    offsets = np.linspace(-0.2, 0.2, len(arms)) * effect.is_categorical
    style = "none" if effect.is_categorical else "-"
    lines = [
        ax.plot(
            positions + offset, effect.responses[:, arm], marker=marker, ls=style, ms=4
        )[0]
        for arm, offset, marker in zip(arms, offsets, MARKERS, strict=False)
    ]
    ticks = (
        positions
        if effect.is_categorical
        else np.unique(np.linspace(0, positions[-1], 4).astype(int))
    )
    rotation = 40 * (len(ticks) > 4)
    ax.set_xticks(
        ticks,
        [labels[tick][:12] for tick in ticks],
        rotation=rotation,
        parse_math=False,
    )
    return lines


def _format_value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return "missing" if value is None else str(value)


def _choose_values(
    values: FloatArray, is_categorical: bool
) -> tuple[FloatArray, FloatArray]:
    """Return the most frequent levels or evenly spaced quantiles, and their shares."""
    present = np.sort(values[~np.isnan(values)])
    distinct, counts = np.unique(present, return_counts=True)
    if is_categorical:
        frequent = np.argsort(-counts, kind="stable")[:MAX_VALUES]
        distinct, counts = distinct[frequent], counts[frequent]
    elif len(distinct) > MAX_VALUES:
        ranks = (np.arange(MAX_VALUES) + 0.5) * len(present) / MAX_VALUES
        distinct, counts = np.unique(present[ranks.astype(int)], return_counts=True)
        counts = counts * len(present) // MAX_VALUES
    if missing_count := len(values) - len(present):
        distinct, counts = np.append(distinct, np.nan), np.append(counts, missing_count)
    return distinct, counts / counts.sum()


def compute_effect(
    predict: Callable[[FloatArray], FloatArray],
    V: FloatArray,
    index: int,
    background: FloatArray,
    is_categorical: bool,
) -> Effect:
    """Return the partial dependence of ``predict`` on variable ``index`` of the rows V."""
    values, shares = _choose_values(V[:, index], is_categorical)
    rows = np.repeat(background[None], len(values), axis=0)
    rows[:, :, index] = values[:, None]
    means = predict(rows.reshape(-1, V.shape[1])).reshape(
        len(values), len(background), -1
    )
    changes = means - np.tensordot(shares, means, 1)
    advantages = changes - changes.mean(axis=2, keepdims=True)
    sizes = np.sqrt([shares @ (c**2).mean(axis=(1, 2)) for c in (changes, advantages)])
    importance, choice = (sizes * (sizes > 1e-12 * np.abs(means).max())).tolist()
    is_flag = int(np.count_nonzero(~np.isnan(values))) <= 2
    return Effect(
        importance,
        choice,
        values.tolist(),
        means.mean(axis=1),
        is_categorical or is_flag,
    )


def explain_model(
    model: TunedModel,
    X: FloatArray,
    types: tuple[ColumnType | None, ...],
    names: list[Any],
    arms: dict[Arm, int],
) -> Explanation:
    """Explain ``model`` on the encoded rows ``X``, whose first columns have ``names``."""
    variables, indices, effects = model.variables, np.array(list(arms.values())), {}
    V = variables.transform(take_sample(X))
    row_count = np.clip(2**19 // (len(arms) * MAX_VALUES * max(V.shape[1], 1)), 8, 128)
    background = V[np.linspace(0, len(V) - 1, row_count).astype(int)]
    # A column whose type was unknown at the last refit has only its first variable.
    known = [
        (c, v)
        for index, (c, v) in enumerate(list_variables(types))
        if index < len(types) or np.count_nonzero(variables.columns == c) > 1
    ]
    for index, (column, variable) in enumerate(known):
        if column < len(names):
            is_categorical = bool(variables.is_categorical[index])
            effect = compute_effect(
                lambda rows: model.predict_variables(rows[:, None], indices)[0],
                V,
                index,
                background,
                is_categorical,
            )
            labels = [
                _label_value(
                    v, variables.levels[index], types[column], variable, is_categorical
                )
                for v in effect.values
            ]
            name = (
                f"{names[column]}{variable.suffix}"
                if variable.suffix
                else names[column]
            )
            effects[name] = effect._replace(values=labels)
    ranked = sorted(effects.items(), key=lambda item: item[1][1::-1], reverse=True)
    return Explanation(list(arms), dict(ranked))


def _label_value(
    value: float,
    levels: FloatArray,
    column_type: ColumnType | None,
    variable: Variable,
    is_coded: bool,
) -> Any:
    if np.isnan(value):
        return None
    if is_coded:
        if value == len(levels):
            return "(other)"
        value = levels[int(value)]
    if variable.step:
        return _WEEKDAYS[int(value)] if variable.period == len(_WEEKDAYS) else value
    return (column_type or NumericColumn()).format(value)
