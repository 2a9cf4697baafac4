"""Figures that put all methods on common axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from pipeline.report import canvas
from pipeline.report.study import Group
from pipeline.report.tables import SCORES
from pipeline.report.text import number, percent, shortened

MAX_SHARED_LINES = 6
_ROW = 0.24  # inches per method
_PUBLISHED: dict[str, Any] = {"linestyle": "", "markerfacecolor": "none", "markersize": 7.5, "markeredgewidth": 1.1}


def _column(groups: Sequence[Group], name: str) -> np.ndarray:
    return np.array([group.summary[name] for group in groups], float)


def _published(groups: Sequence[Group], name: str) -> np.ndarray:
    return np.array([group.published.get(name) for group in groups], float)


def _method_rows(groups: Sequence[Group], count: int, top: float = 0.35) -> tuple[Figure, list[Axes]]:
    names = [group.method for group in groups]
    height = max(_ROW * len(groups), 0.7)
    figure, panels = canvas.panels(count, count, height, left=canvas.room_for(names), top=top, gap=0.35)
    for axes in panels:
        axes.set(ylim=(len(groups) - 0.5, -0.5), yticks=[])
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axes.grid(axis="x")
        axes.spines["left"].set_visible(False)
        for row in range(0, len(groups), 2):
            axes.axhspan(row - 0.5, row + 0.5, color="#f4f6f8", linewidth=0, zorder=0)
    canvas.name_rows(panels[0], names)
    return figure, panels


def scores(groups: Sequence[Group]) -> Figure:
    names = [name for name in SCORES if not np.isnan(_column(groups, name)).all()]
    compared = any(group.published for group in groups)
    figure, panels = _method_rows(groups, len(names), top=0.65 if compared else 0.35)
    rows = np.arange(len(groups))
    for axes, name in zip(panels, names, strict=True):
        axes.hlines(rows, _column(groups, f"{name}_low"), _column(groups, f"{name}_high"), canvas.COLOURS[0])
        axes.plot(_column(groups, name), rows, "o", color=canvas.COLOURS[0], label="this sweep")
        axes.plot(_published(groups, name), rows, marker="D", color=canvas.COLOURS[1], label="published", **_PUBLISHED)
        axes.set_title(SCORES[name])
        axes.set_xlabel("percent, higher is better" if name == "acc" else "points, lower is better")
        if name != "acc":
            axes.axvline(0, color=canvas.MUTED, linewidth=0.8)
    if compared:
        figure.legend(*panels[0].get_legend_handles_labels(), loc="upper right", ncols=2)
    return figure


def size_and_time(groups: Sequence[Group]) -> Figure:
    figure, panels = _method_rows(groups, 2)
    about = ("increment", "Model increment", "added parameters, in networks", 3), ("seconds", "Time", "seconds", 1)
    for axes, (name, title, unit, digits) in zip(panels, about, strict=True):
        values = _column(groups, name)
        bars = axes.barh(range(len(groups)), values, 0.62, color=canvas.COLOURS[0])
        axes.bar_label(bars, [number(value, digits) for value in values], padding=3, size=8.5)
        axes.set(title=title, xlabel=unit)
        axes.margins(x=0.16)
    return figure


def _fraction_axis(axes: Axes, fractions: np.ndarray, most: int) -> None:
    ticks: list[float] = []
    for fraction in fractions[::-1]:
        if not ticks or np.log(ticks[-1] / fraction) > np.log(fractions[-1] / fractions[0]) / most:
            ticks.append(fraction)
    axes.set_xscale("log")
    axes.set_xticks(ticks, [percent(tick) for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.grid()


def _fraction_curve(axes: Axes, own: Sequence[Group], style: dict[str, Any], published: dict[str, Any]) -> None:
    fractions = _column(own, "fraction")
    axes.plot(fractions, _column(own, "acc"), **style)
    axes.vlines(fractions, _column(own, "acc_low"), _column(own, "acc_high"), style["color"], lw=1, alpha=0.6)
    axes.plot(fractions, _published(own, "acc"), **published | _PUBLISHED)


def by_fraction(groups: Sequence[Group], methods: Sequence[str]) -> Figure:
    """A few methods share one panel. Of many, each gets its own, with the others in grey."""
    groups, fractions = sorted(groups, key=lambda group: group.fraction), np.unique(_column(groups, "fraction"))
    curves = {method: [group for group in groups if group.method == method] for method in methods}
    if len(methods) <= MAX_SHARED_LINES:
        figure, (axes,) = canvas.panels(1, 1, 2.8, right=canvas.room_for(methods) + 0.3, top=0.15)
        ends = [(name, own[-1].summary["acc"], canvas.line_style(i)) for i, (name, own) in enumerate(curves.items())]
        for name, _, style in ends:
            _fraction_curve(axes, curves[name], style, style)
        axes.set(xlabel="share of the training data (logarithmic)", ylabel="ACC (%)", xmargin=0.02)
        _fraction_axis(axes, fractions, 14)
        canvas.name_lines(axes, ends)
        return figure
    columns = canvas.even_columns(len(methods), 5)
    figure, panels = canvas.panels(len(methods), columns, 1.5, right=0.25, gap=0.3)
    others = [np.column_stack([_column(own, "fraction"), _column(own, "acc")]) for own in curves.values()]
    for axes, (name, own) in zip(panels, curves.items(), strict=True):
        axes.add_collection(LineCollection(others, colors="#cfd5dc", linewidths=0.8))
        _fraction_curve(axes, own, canvas.line_style(0), {"marker": "D", "color": canvas.COLOURS[1]})
        _fraction_axis(axes, fractions, 4)
        axes.set_title(shortened(name, 80 // columns))
    limits = np.array([axes.get_ylim() for axes in panels])
    for index, axes in enumerate(panels):
        axes.set(ylim=(limits.min(), limits.max()), ylabel="" if index % columns else "ACC (%)")
        axes.set_xlabel("training data" if index >= len(methods) - columns else "")
        axes.tick_params(axis="y", labelleft=index % columns == 0, length=0)
    return figure


def _scale(axes: Axes, values: np.ndarray) -> None:
    """From zero, or logarithmic where one method would flatten all the others."""
    ends = values[:, -1]
    if np.nanmin(values) > 0 and np.nanmax(ends) > 5 * np.nanmedian(ends):
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(
            LogLocator(subs=(1, 2, 5) if np.nanmax(values) < 200 * np.nanmin(values) else (1,))
        )
        axes.yaxis.set_minor_locator(NullLocator())
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        axes.set_ylabel(f"{axes.get_ylabel()} (logarithmic)")
    else:
        axes.set_ylim(0, 1.06 * np.nanmax(values) or 1)


def over_tasks(groups: Sequence[Group], methods: Sequence[str]) -> Figure:
    curves = {name: np.array([group.over_tasks[name] for group in groups]) for name in groups[0].over_tasks}
    shown = {
        ("Full state", "MB"): curves["learning_bytes"] / 1e6,
        ("Time per task", "seconds"): curves["seconds"],
        ("Peak RAM of the worker", "MB"): curves["peak_memory_bytes"] / 1e6,
        ("Peak GPU memory", "MB"): curves["peak_gpu_bytes"] / 1e6,
    }
    shown = {key: values for key, values in shown.items() if not np.isnan(values).all()}
    room, count = canvas.room_for(methods) + 0.2, len(groups[0].matrix)
    height, columns = max(1.9, canvas.LABEL_HEIGHT * (len(groups) + 2)), 3 if room < 0.9 and len(shown) == 3 else 2
    columns = 1 if room > 1.6 else columns
    figure, panels = canvas.panels(len(shown), columns, height, right=room, gap=room + 0.65, row_gap=0.85)
    for axes, ((title, unit), values) in zip(panels, shown.items(), strict=True):
        ends = []
        for group, curve in zip(groups, values, strict=True):
            style = canvas.line_style(methods.index(group.method), markersize=3.5)
            axes.plot(np.arange(1, count + 1), curve, markevery=max(1, count // 6), **style)
            ends += [] if np.isnan(curve[-1]) else [(group.method, curve[-1], style)]
        axes.set(title=title, xlabel="tasks learned", ylabel=unit, xticks=canvas.count_ticks(count, 1, 6), xmargin=0.02)
        axes.grid(axis="y")
        _scale(axes, values)
        if ends:
            canvas.name_lines(axes, ends)
    return figure
