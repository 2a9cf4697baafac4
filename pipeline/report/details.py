"""Figures of single tasks and layers, with a panel or a row for each method."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from pipeline.report import canvas
from pipeline.report.canvas import Sheet, Style
from pipeline.report.study import Entry
from pipeline.report.text import number, shortened

# Beyond these, a marker for each order and task is a blur.
MARKED_ORDERS = 6
MARKED_TASKS = 20
MAX_LAYERS = 60
_TASKS_PER_PANEL = 10
_MOST_WRITTEN = 500  # values in one figure


def _heat_map(axes: Axes, values: np.ndarray, colours: ScalarMappable, left: int, top: int) -> None:
    rows, columns = values.shape
    extent = left - 0.5, left + columns - 0.5, top + rows - 0.5, top - 0.5
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    norm = Normalize(*colours.get_clim())
    axes.imshow(values, colours.cmap, norm, aspect="auto", interpolation="none", extent=extent)


def _write_values(axes: Axes, values: np.ndarray, colours: ScalarMappable, left: int, top: int, width: float) -> None:
    """With as many digits as cells of that `width` hold, if they hold any."""
    longest = max(len(number(value, 0)) for value in (np.nanmin(values), np.nanmax(values)))
    digits = min(2, int(width / 0.07) - longest - 1)
    if digits < -1:
        return
    lightness = colours.to_rgba(values)[..., :3] @ [0.3, 0.59, 0.11]
    for row, column in np.argwhere(~np.isnan(values)).tolist():
        colour = "black" if lightness[row, column] > 0.5 else "white"
        text = number(values[row, column], max(digits, 0))
        axes.text(left + column, top + row, text, color=colour, size=7.5, ha="center", va="center")


def forgetting(entries: Sequence[Entry]) -> Sheet:
    names = [entry.method for entry in entries]
    values = np.array([entry.forgetting for entry in entries])
    count = values.shape[1]
    is_written = count <= 2 * _TASKS_PER_PANEL
    blocks = np.array_split(np.arange(count), 2 if count > _TASKS_PER_PANEL / 2 else 1)
    height = max(0.23 * len(entries), 0.5)
    sheet = Sheet(len(blocks), 2, height, left=canvas.width_of(names), top=0.1, key=canvas.COLOUR_BAR_HEIGHT)
    limit = max(float(np.abs(values).max()), 0.5)
    colours = ScalarMappable(Normalize(-limit, limit), "RdBu_r")
    for axes, tasks in zip(sheet.panels, blocks, strict=True):
        first = int(tasks[0])
        _heat_map(axes, values[:, tasks], colours, first, 0)
        if is_written:
            _write_values(axes, values[:, tasks], colours, first, 0, sheet.panel_width / len(blocks[0]))
        axes.hlines(np.arange(1, len(entries)) - 0.5, first - 0.5, tasks[-1] + 0.5, "white", linewidth=1.5)
        axes.set(xlabel="task", xticks=canvas.count_ticks(len(tasks), first, int(sheet.panel_width / 0.28)))
        canvas.name_rows(axes, names)
    sheet.colour_bar(colours, "points lost")
    return sheet


def matrices(entries: Sequence[Entry]) -> Sheet:
    count = len(entries[0].matrix)
    sheet = Sheet(
        len(entries), 3 if len(entries) <= 6 else 4, None, left=0.55, right=0.15, key=canvas.COLOUR_BAR_HEIGHT
    )
    values = np.array([entry.matrix for entry in entries])
    colours = ScalarMappable(Normalize(np.nanmin(values) - 0.5, np.nanmax(values) + 0.5), "viridis")
    ticks = canvas.count_ticks(count, 1, int(sheet.panel_width / 0.4))
    for axes, entry in zip(sheet.panels, entries, strict=True):
        _heat_map(axes, entry.matrix, colours, 1, 1)
        if count**2 * len(entries) <= _MOST_WRITTEN:
            _write_values(axes, entry.matrix, colours, 1, 1, sheet.panel_width / count)
        axes.set(xticks=ticks, yticks=ticks, xlabel="position of the task", ylabel="tasks learned")
        canvas.title(sheet, axes, entry.method)
    sheet.colour_bar(colours, "accuracy (%)")
    return sheet


def orders(entries: Sequence[Entry]) -> Sheet:
    names = sorted({order for entry in entries for order in entry.final})
    count = len(entries[0].matrix)
    tasks = np.arange(count)
    is_marked = len(names) <= MARKED_ORDERS and count <= MARKED_TASKS
    bar_colour = canvas.GREY if is_marked else canvas.COLOURS[6]
    marks = {name: canvas.line_style(index, linestyle="", markerfacecolor="none") for index, name in enumerate(names)}
    mean_mark: Style = {"marker": ".", "linestyle": "", "color": canvas.INK, "markersize": 2.5}
    legend: dict[str, Style] = {"range (OPD)": {"color": bar_colour, "linewidth": 6}}
    legend |= {f"order {shortened(name, 12)}": marks[name] for name in names} if is_marked else {"mean": mean_mark}
    columns = 3 if count <= MARKED_TASKS and len(entries) > 2 else 2
    sheet = Sheet(len(entries), columns, 2.2 if len(entries) <= 2 else 1.5, top=0.5, key=canvas.legend_height(legend))
    for axes, entry in zip(sheet.panels, entries, strict=True):
        final = np.array(list(entry.final.values()))
        width = min(9, 0.6 * 72 * sheet.panel_width / count)
        axes.vlines(tasks, final.min(axis=0), final.max(axis=0), bar_colour, linewidth=width)
        if is_marked:
            for order, values in entry.final.items():
                axes.plot(tasks, values, **marks[order])
        else:
            axes.plot(tasks, final.mean(axis=0), **mean_mark)
        axes.set(xlim=(-0.6, count - 0.4), xticks=canvas.count_ticks(count, 0, int(sheet.panel_width / 0.35)))
        axes.set(xlabel="task", ylabel="final accuracy (%)")
        canvas.title(sheet, axes, entry.method, pad=18)
        if entry.summary["mopd"] is not None:
            note = f"MOPD {number(entry.summary['mopd'])}, AOPD {number(entry.summary['aopd'])}"
            axes.text(0, 1.02, note, transform=axes.transAxes, va="bottom", size=8, color=canvas.MUTED)
        axes.yaxis.set_major_locator(canvas.few_ticks())
        axes.grid(axis="y")
    canvas.share_limits(sheet.panels, "y")
    sheet.legend(legend)
    return sheet


def ranks(entries: Sequence[Entry]) -> Sheet:
    """Of entries that have some."""
    layers = list(dict.fromkeys(layer for entry in entries for layer in entry.ranks["layer"]))[:MAX_LAYERS]
    sheet = Sheet(len(entries), 2, max(0.22 * len(layers), 0.5), left=canvas.width_of(layers))
    most = max(entry.ranks["rank_max"].max(initial=1) for entry in entries)
    for axes, entry in zip(sheet.panels, entries, strict=True):
        shown = np.isin(entry.ranks["layer"], layers)
        own = {name: values[shown] for name, values in entry.ranks.items()}
        rows = [layers.index(layer) for layer in own["layer"]]
        axes.barh(rows, own["rank_mean"], 0.62, color=canvas.COLOURS[6])
        axes.hlines(rows, own["rank_min"], own["rank_max"], canvas.INK, linewidth=1)
        for row, mean, end, full in zip(rows, own["rank_mean"], own["rank_max"], own["full_rank_max"], strict=True):
            axes.text(end, row, f"\N{NO-BREAK SPACE}{mean:.1f} of {full}", va="center", size=8.5)
        limit = most * sheet.panel_width / (sheet.panel_width - 0.9)
        axes.set(xlabel="rank", xlim=(0, limit), ylim=(len(layers) - 0.5, -0.5))
        axes.xaxis.set_major_locator(canvas.few_ticks(integer=True))
        canvas.title(sheet, axes, entry.method)
        canvas.name_rows(axes, layers)
    return sheet
