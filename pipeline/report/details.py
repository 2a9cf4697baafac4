"""Figures with a panel or a row for each method."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from pipeline.report import canvas
from pipeline.report.study import Group
from pipeline.report.text import number, shortened

MARKED_ORDERS, MARKED_TASKS = 6, 20  # beyond these, a marker for each order and task is a blur
MAX_LAYERS = 60


def _heat_map(axes: Axes, values: np.ndarray, colours: str, norm: Normalize, first: int) -> AxesImage:
    rows, columns = values.shape
    extent = first - 0.5, first + columns - 0.5, first + rows - 0.5, first - 0.5
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    return axes.imshow(values, colours, norm, aspect="auto", interpolation="none", extent=extent)


def _write_values(axes: Axes, image: AxesImage, values: np.ndarray, first: int, digits: int) -> None:
    lightness = image.to_rgba(values)[..., :3] @ [0.3, 0.59, 0.11]
    for row, column in np.argwhere(~np.isnan(values)):
        colour, text = "black" if lightness[row, column] > 0.5 else "white", number(values[row, column], digits)
        axes.text(first + column, first + row, text, color=colour, size=8, ha="center", va="center")


def forgetting(groups: Sequence[Group]) -> Figure:
    names, values = [group.method for group in groups], np.array([group.forgetting for group in groups])
    height, count = max(0.25 * len(groups), 0.8), values.shape[1]
    figure, (axes,) = canvas.panels(1, 1, height, left=canvas.room_for(names), right=1.0, top=0.15)
    limit = max(float(np.abs(values).max()), 0.5)
    image = _heat_map(axes, values, "RdBu_r", Normalize(-limit, limit), 0)
    if count <= 20:
        _write_values(axes, image, values, 0, 2 if count <= 10 else 1)
    axes.hlines(np.arange(1, len(groups)) - 0.5, -0.5, count - 0.5, "white", linewidth=1.5)
    axes.set(xlabel="task", xticks=canvas.count_ticks(count, 0, 20))
    canvas.name_rows(axes, names)
    canvas.colour_bar(figure, axes, image, "points lost")
    return figure


def matrices(groups: Sequence[Group]) -> Figure:
    columns, count = canvas.even_columns(len(groups), 5), len(groups[0].matrix)
    right = 2.6 if columns == 2 else 0.95
    figure, panels = canvas.panels(len(groups), columns, None, right=right, row_gap=0.55)
    values = np.array([group.matrix for group in groups])
    norm, ticks = (
        Normalize(np.nanmin(values) - 0.01, np.nanmax(values) + 0.01),
        canvas.count_ticks(count, 1, 20 // columns),
    )
    for index, (axes, group) in enumerate(zip(panels, groups, strict=True)):
        image = _heat_map(axes, group.matrix, "viridis", norm, 1)
        if count * columns <= 30 and count**2 * len(groups) <= 500:
            _write_values(axes, image, group.matrix, 1, 1 if count * columns <= 20 else 0)
        axes.set(title=shortened(group.method, 80 // columns), xticks=ticks, yticks=[] if index % columns else ticks)
        axes.set_ylabel("" if index % columns else "tasks learned")
        axes.set_xlabel("position of the task" if index >= len(groups) - columns else "")
    canvas.colour_bar(figure, panels[min(columns, len(groups)) - 1], image, "accuracy (%)")
    return figure


def orders(groups: Sequence[Group]) -> Figure:
    names, count = sorted({order for group in groups for order in group.final}), len(groups[0].matrix)
    marked, tasks = len(names) <= MARKED_ORDERS and count <= MARKED_TASKS, np.arange(count)
    columns = canvas.even_columns(len(groups), 3 if count <= MARKED_TASKS else 2)
    height = 2.3 if len(groups) <= 2 else 1.45
    figure, panels = canvas.panels(len(groups), columns, height, top=0.7, gap=0.55, row_gap=0.6)
    finals = [np.array(list(group.final.values())) for group in groups]
    span = 1.12 * max(float(np.ptp(final)) for final in finals) or 1  # equal in all panels, so that lengths compare
    for index, (axes, group, final) in enumerate(zip(panels, groups, finals, strict=True)):
        low, high = final.min(axis=0), final.max(axis=0)
        width = min(9, 0.6 * 72 * axes.get_position().width * canvas.WIDTH / count)
        colour = "#cfd5dc" if marked else canvas.COLOURS[6]
        axes.vlines(tasks, low, high, colour, linewidth=width, label="range over orders (OPD)")
        if marked:
            for order, values in group.final.items():
                style = canvas.line_style(names.index(order), linestyle="", markerfacecolor="none")
                axes.plot(tasks, values, label=f"order {shortened(order, 12)}", **style)
        else:
            axes.plot(tasks, final.mean(axis=0), ".", color=canvas.INK, markersize=2.5, label="mean over orders")
        bottom = max(min((low.min() + high.max() - span) / 2, 101 - span), -1)
        axes.set(xlim=(-0.6, count - 0.4), ylim=(bottom, bottom + span), xticks=canvas.count_ticks(count, 0, 10))
        axes.set_title(shortened(group.method, 39 // columns))
        if group.summary["mopd"] is not None:
            note = f"MOPD {number(group.summary['mopd'])}, AOPD {number(group.summary['aopd'])}"
            axes.set_title(note, loc="right", size=8, weight="normal", color=canvas.MUTED)
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axes.set_ylabel("" if index % columns else "final accuracy (%)")
        axes.set_xlabel("task" if index >= len(groups) - columns else "")
        axes.grid(axis="y")
    keys = {label: handle for axes in panels for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(keys.values(), keys, loc="upper center", ncols=len(keys), columnspacing=1, handletextpad=0.4)
    return figure


def ranks(groups: Sequence[Group]) -> Figure:
    """Of groups that have some."""
    layers = list(dict.fromkeys(layer for group in groups for layer in group.ranks["layer"]))[:MAX_LAYERS]
    height, columns = max(0.22 * len(layers), 0.7), canvas.even_columns(len(groups), 3)
    figure, panels = canvas.panels(len(groups), columns, height, left=canvas.room_for(layers), row_gap=0.85)
    most = max(group.ranks["rank_max"].max(initial=1) for group in groups)
    for index, (axes, group) in enumerate(zip(panels, groups, strict=True)):
        shown = np.isin(group.ranks["layer"], layers)
        own = {name: values[shown] for name, values in group.ranks.items()}
        rows = [layers.index(layer) for layer in own["layer"]]
        axes.barh(rows, own["rank_mean"], 0.62, color=canvas.COLOURS[6])
        axes.hlines(rows, own["rank_min"], own["rank_max"], canvas.INK, linewidth=1)
        for row, mean, end, full in zip(rows, own["rank_mean"], own["rank_max"], own["full_rank_max"], strict=True):
            axes.text(end + 0.03 * most, row, f"{mean:.1f} of {full}", va="center", size=8.5)
        axes.set(title=shortened(group.method), xlabel="rank", yticks=[])
        axes.set(xlim=(0, (1.1 + 0.17 * columns) * most), ylim=(len(layers) - 0.5, -0.5))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        if index % columns == 0:
            canvas.name_rows(axes, layers)
    return figure
