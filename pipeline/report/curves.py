"""Figures with a line for each method: over tasks, over data fractions, and over the values of a setting."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

from pipeline.report import canvas
from pipeline.report.canvas import Sheet, Style
from pipeline.report.comparisons import HOLLOW, PUBLISHED
from pipeline.report.study import Ablation, Entry, column, published_column
from pipeline.report.text import percent, shortened
from pipeline.results.variants import setting_text

MAX_SHARED_LINES = 6
_WIDEST_NAME = 1.2  # in inches, beside a line. Longer ones go to a legend


@dataclass(frozen=True)
class _Lines:
    """A sheet whose panels have the same named lines."""

    sheet: Sheet
    styles: dict[str, Style]

    @staticmethod
    def create(count: int, styles: dict[str, Style]) -> _Lines:
        width = canvas.width_of(list(styles))
        if width > _WIDEST_NAME:
            sheet = Sheet(count, 2, 2.2, right=0.3, key=canvas.legend_height(styles))
            sheet.legend(styles)
        else:
            sheet = Sheet(count, 2, max(2.0, canvas.LABEL_HEIGHT * (len(styles) + 2)), right=width + 0.25)
        return _Lines(sheet, styles)

    def name(self, axes: Axes, last_values: dict[str, float]) -> None:
        ends = [(name, value, self.styles[name]) for name, value in last_values.items() if not np.isnan(value)]
        if ends and self.sheet.key is None:
            canvas.name_lines(axes, ends)


def _logarithmic(axes: Axes, values: np.ndarray) -> None:
    axes.set_yscale("log")
    spans_decades = np.nanmax(values) > 40 * np.nanmin(values)
    axes.yaxis.set_major_locator(LogLocator(subs=(1,), numticks=6) if spans_decades else LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.set_ylabel(f"{axes.get_ylabel()} (logarithmic)")


def _scale_from_zero(axes: Axes, values: np.ndarray) -> None:
    """Or logarithmic, where one method would flatten all the others."""
    ends = values[:, -1]
    if np.nanmin(values) > 0 and np.nanmax(ends) > 5 * np.nanmedian(ends):
        _logarithmic(axes, values)
    else:
        axes.set_ylim(0, 1.06 * np.nanmax(values) or 1)


def _over_tasks(
    entries: Sequence[Entry], methods: Sequence[str], shown: dict[tuple[str, str], np.ndarray], from_zero: bool
) -> Sheet:
    """`shown` has values by entry and step, under a title and a unit. Panels start from zero, or share a scale."""
    styles = {entry.method: canvas.line_style(methods.index(entry.method), markersize=3.5) for entry in entries}
    lines = _Lines.create(len(shown), styles)
    for axes, ((title, unit), values) in zip(lines.sheet.panels, shown.items(), strict=True):
        count = values.shape[1]
        for style, curve in zip(styles.values(), values, strict=True):
            axes.plot(np.arange(1, count + 1), curve, markevery=max(1, count // 6), **style)
        axes.set(title=title, xlabel="tasks learned", ylabel=unit, xticks=canvas.count_ticks(count, 1, 6), xmargin=0.02)
        axes.grid(axis="y")
        if from_zero:
            _scale_from_zero(axes, values)
    if not from_zero:
        canvas.share_limits(lines.sheet.panels, "y")
    for axes, values in zip(lines.sheet.panels, shown.values(), strict=True):
        lines.name(axes, dict(zip(styles, values[:, -1], strict=True)))
    return lines.sheet


def accuracy_over_tasks(entries: Sequence[Entry], methods: Sequence[str]) -> Sheet:
    shown = {
        ("All tasks so far", "mean accuracy (%)"): np.array([np.nanmean(entry.matrix, axis=1) for entry in entries]),
        ("The task just learned", "accuracy (%)"): np.array([entry.matrix.diagonal() for entry in entries]),
    }
    return _over_tasks(entries, methods, shown, from_zero=False)


def costs_over_tasks(entries: Sequence[Entry], methods: Sequence[str]) -> Sheet:
    curves = {name: np.array([entry.over_tasks[name] for entry in entries]) for name in entries[0].over_tasks}
    shown = {
        ("Full state", "MB"): curves["learning_bytes"] / 1e6,
        ("Time per task", "seconds"): curves["seconds"],
        ("Peak RAM of the worker", "MB"): curves["peak_memory_bytes"] / 1e6,
        ("Peak GPU memory", "MB"): curves["peak_gpu_bytes"] / 1e6,
    }
    shown = {key: values for key, values in shown.items() if not np.isnan(values).all()}
    return _over_tasks(entries, methods, shown, from_zero=True)


def _curve_with_intervals(axes: Axes, places: np.ndarray, own: Sequence[Entry], name: str, style: Style) -> None:
    axes.plot(places, column(own, name), **style)
    if f"{name}_low" in own[0].summary:
        axes.vlines(places, column(own, f"{name}_low"), column(own, f"{name}_high"), style["color"], lw=1, alpha=0.6)


def _ticks_apart(places: np.ndarray, most: int) -> list[int]:
    """The indices of those of the rising `places` that leave space for their labels."""
    kept: list[int] = []
    for index in reversed(range(len(places))):
        if not kept or places[kept[-1]] - places[index] > np.ptp(places) / most:
            kept.append(index)
    return kept


def _fraction_curve(axes: Axes, own: Sequence[Entry], style: Style, published: Style) -> None:
    fractions = column(own, "fraction")
    _curve_with_intervals(axes, fractions, own, "acc", style)
    axes.plot(fractions, published_column(own, "acc"), **published)


def _fraction_axis(axes: Axes, fractions: np.ndarray, most: int) -> None:
    ticks = fractions[_ticks_apart(np.log(fractions), most)]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [percent(tick) for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set(xlabel="training data (logarithmic)", ylabel="ACC (%)")
    axes.grid()


def by_fraction(entries: Sequence[Entry], methods: Sequence[str]) -> Sheet:
    """A few methods share one panel. Of many, each gets its own, with the others in grey."""
    entries = sorted(entries, key=lambda entry: entry.fraction)
    fractions = np.unique(column(entries, "fraction"))
    curves = {method: [entry for entry in entries if entry.method == method] for method in methods}
    curves = {method: own for method, own in curves.items() if own}
    if len(methods) <= MAX_SHARED_LINES:
        lines = _Lines.create(1, {method: canvas.line_style(methods.index(method)) for method in curves})
        (axes,) = lines.sheet.panels
        for method, style in lines.styles.items():
            _fraction_curve(axes, curves[method], style, style | HOLLOW)
        axes.set_xmargin(0.02)
        _fraction_axis(axes, fractions, 6)
        lines.name(axes, {method: own[-1].summary["acc"] for method, own in curves.items()})
        return lines.sheet
    sheet = Sheet(len(curves), 3, 1.3, right=0.3)
    others = [np.column_stack([column(own, "fraction"), column(own, "acc")]) for own in curves.values()]
    for axes, (method, own) in zip(sheet.panels, curves.items(), strict=True):
        axes.add_collection(LineCollection(others, colors=canvas.GREY, linewidths=0.8))
        _fraction_curve(axes, own, canvas.line_style(0), PUBLISHED)
        _fraction_axis(axes, fractions, 4)
        canvas.title(sheet, axes, method)
    canvas.share_limits(sheet.panels, "y")
    return sheet


def _setting_places(values: list[object]) -> tuple[np.ndarray, str]:
    """Where the sorted values of a setting stand on an axis, and a note on its scale."""
    if not all(isinstance(value, int | float) and not isinstance(value, bool) for value in values):
        return np.arange(len(values), dtype=float), ""
    numbers = np.array(values, float)
    if numbers[0] > 0 and numbers[-1] >= 10 * numbers[0]:
        return np.log(numbers), " (logarithmic)"
    return numbers, ""


def ablation(found: Ablation) -> Sheet:
    entries = [entry for line in found.lines.values() for entry in line.values()]
    shown = {
        "acc": ("ACC", "percent"),
        "bwt": ("BWT", "points"),
        "aopd": ("AOPD", "points"),
        "increment": ("Model increment", "added networks"),
    }
    shown = {name: labels for name, labels in shown.items() if not np.isnan(column(entries, name)).all()}
    lines = _Lines.create(len(shown), {name: canvas.line_style(index) for index, name in enumerate(found.lines)})
    places, scale = _setting_places(found.values)
    labels = [shortened(setting_text(value), 12) for value in found.values]
    ticks = _ticks_apart(places, int(lines.sheet.panel_width / (canvas.width_of(labels) - 0.15)))
    for axes, (name, (title, unit)) in zip(lines.sheet.panels, shown.items(), strict=True):
        for label, line in found.lines.items():
            _curve_with_intervals(axes, places[list(line)], list(line.values()), name, lines.styles[label])
        axes.set_xticks(places[ticks], [labels[index] for index in ticks])
        axes.set(title=title, xlabel=shortened(found.setting) + scale, ylabel=unit, xmargin=0.08)
        axes.yaxis.set_major_locator(canvas.few_ticks())
        axes.grid()
        lines.name(axes, {label: column(list(line.values()), name)[-1] for label, line in found.lines.items()})
    return lines.sheet


def losses(entries: Sequence[Entry]) -> Sheet:
    """Of entries that have some. A panel for each, with a line for each phase."""
    phases = list(dict.fromkeys(phase for entry in entries for phase in entry.losses))
    styles = {phase: canvas.line_style(index, markersize=3) for index, phase in enumerate(phases)}
    legend = {phase or "training": style for phase, style in styles.items()}
    sheet = Sheet(len(entries), 3 if len(entries) > 2 else 2, 1.3, key=canvas.legend_height(legend))
    values = np.concatenate([curve for entry in entries for curve in entry.losses.values()])
    epochs = max(len(curve) for entry in entries for curve in entry.losses.values())
    for axes, entry in zip(sheet.panels, entries, strict=True):
        for phase, curve in entry.losses.items():
            axes.plot(np.arange(1, len(curve) + 1), curve, markevery=max(1, len(curve) // 5), **styles[phase])
        axes.set(xlabel="epoch of the phase", ylabel="loss", xticks=canvas.count_ticks(epochs, 1, 5))
        axes.yaxis.set_major_locator(canvas.few_ticks())
        axes.grid(axis="y")
        canvas.title(sheet, axes, entry.method)
        if 0 < 50 * np.nanmin(values) < np.nanmax(values):
            _logarithmic(axes, values)
    canvas.share_limits(sheet.panels, "x")
    canvas.share_limits(sheet.panels, "y")
    sheet.legend(legend)
    return sheet
