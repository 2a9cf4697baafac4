"""Figures with a row for each method, on common axes."""

from collections.abc import Sequence

import numpy as np

from pipeline.report import canvas
from pipeline.report.canvas import Sheet, Style
from pipeline.report.study import Entry, column, published_column
from pipeline.report.tables import SCORES
from pipeline.report.text import number

_ROW = 0.22  # inches per method
HOLLOW: Style = {"linestyle": "", "markerfacecolor": "none", "markersize": 7.5, "markeredgewidth": 1.1}
PUBLISHED: Style = {"marker": "D", "color": canvas.COLOURS[1], **HOLLOW}
_OURS: Style = {"marker": "o", "color": canvas.COLOURS[0], "linestyle": ""}


def _method_rows(entries: Sequence[Entry], count: int, key: float = 0.0) -> Sheet:
    names = [entry.method for entry in entries]
    sheet = Sheet(count, 2, max(_ROW * len(names), 0.5), left=max(canvas.width_of(names), 0.7), right=0.3, key=key)
    for axes in sheet.panels:
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.xaxis.set_major_locator(canvas.few_ticks())
        axes.grid(axis="x")
        axes.spines["left"].set_visible(False)
        stripes = range(0, len(names), 2)
        axes.hlines(stripes, 0, 1, "#f4f6f8", lw=72 * _ROW, zorder=0, transform=axes.get_yaxis_transform())
        canvas.name_rows(axes, names)
    return sheet


def scores(entries: Sequence[Entry]) -> Sheet:
    names = [name for name in SCORES if not np.isnan(column(entries, name)).all()]
    legend = {"this sweep": _OURS, "published": PUBLISHED}
    compared = any(entry.published for entry in entries)
    sheet = _method_rows(entries, len(names), canvas.legend_height(legend) if compared else 0)
    rows = np.arange(len(entries))
    panels = dict(zip(names, sheet.panels, strict=True))
    for name, axes in panels.items():
        axes.hlines(rows, column(entries, f"{name}_low"), column(entries, f"{name}_high"), canvas.COLOURS[0])
        axes.plot(column(entries, name), rows, **_OURS)
        axes.plot(published_column(entries, name), rows, **PUBLISHED)
        axes.set_title(SCORES[name])
        axes.set_xlabel("percent, higher is better" if name == "acc" else "points, lower is better")
        if name != "acc":
            axes.axvline(0, color=canvas.MUTED, linewidth=0.8)
    if "mopd" in panels:
        canvas.share_limits([panels["mopd"], panels["aopd"]], "x")
    if compared:
        sheet.legend(legend)
    return sheet


def size_and_time(entries: Sequence[Entry]) -> Sheet:
    sheet = _method_rows(entries, 2)
    about = [("increment", "Model increment", "added networks", 3), ("seconds", "Time", "seconds", 1)]
    for axes, (name, title, unit, digits) in zip(sheet.panels, about, strict=True):
        values = column(entries, name)
        axes.hlines(range(len(entries)), 0, values, canvas.COLOURS[0], linewidth=0.6 * 72 * _ROW)
        for row, value in enumerate(values):
            axes.text(max(value, 0), row, f"\N{NO-BREAK SPACE}{number(value, digits)}", va="center", size=8.5)
        limit = (values.max() or 1) * sheet.panel_width / (sheet.panel_width - 0.45)
        axes.set(title=title, xlabel=unit, xlim=(min(values.min(), 0), max(limit, 1e-3)))
    return sheet
