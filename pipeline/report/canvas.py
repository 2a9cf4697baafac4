"""The look of the figures, and their layout. It is worked out in inches, as a layout engine doubles the time."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

from pipeline.report.text import shortened

WIDTH = 10.0
INK, MUTED, FAINT = "#1c2430", "#5b6572", "#e4e7eb"
# Okabe and Ito's palette for colour-blind readers, less its yellow. A marker and a dash always repeat what it says.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#000000", "#cc79a7", "#e69f00", "#56b4e9")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "<", ">", "*", "p")
DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)))
LABEL_HEIGHT = 0.16
_RC = {
    **{"font.size": 9, "axes.titlesize": 9.5, "axes.titleweight": "bold", "axes.titlelocation": "left"},
    **{"axes.titley": 1.0, "axes.titlepad": 7, "xtick.labelsize": 8.5, "ytick.labelsize": 8.5},
    **{"text.color": INK, "axes.labelcolor": MUTED, "xtick.color": MUTED, "ytick.color": MUTED},
    **{"axes.edgecolor": "#aab1bb", "axes.spines.top": False, "axes.spines.right": False, "grid.color": FAINT},
    **{"axes.axisbelow": True, "axes.formatter.useoffset": False, "legend.frameon": False, "lines.markersize": 4.5},
    **{"svg.fonttype": "none", "svg.hashsalt": "halrp", "pdf.fonttype": 42, "text.parse_math": False},
}
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}  # so that equal tables give equal files


@contextmanager
def style() -> Iterator[None]:
    """Figures are made and rendered inside this, whatever the user's matplotlibrc says."""
    defaults: Any = {key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"}
    with matplotlib.rc_context(defaults | _RC), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # a browser brings its own fonts
        yield


def render(figure: Figure, kind: str) -> bytes:
    sink = io.BytesIO()
    figure.savefig(sink, format=kind, dpi=130, metadata=_UNDATED[kind])
    return sink.getvalue()


def line_style(index: int, **changes: Any) -> dict[str, Any]:
    colour, dash = COLOURS[index % len(COLOURS)], DASHES[index // len(COLOURS) % len(DASHES)]
    return {"color": colour, "marker": MARKERS[index % len(MARKERS)], "linestyle": dash, "linewidth": 1.4} | changes


def room_for(names: Sequence[str]) -> float:
    """The inches that the longest of some labels takes."""
    return 0.25 + 0.078 * max(len(shortened(name)) for name in names)


def even_columns(count: int, most: int) -> int:
    """For as few rows of panels as `most` allows, filled evenly."""
    return max(2, math.ceil(count / math.ceil(count / most)))


def panels(
    count: int,
    columns: int,
    height: float | None,
    *,
    left: float = 0.65,
    right: float = 0.15,
    top: float = 0.35,
    gap: float = 0.25,
    row_gap: float = 0.65,
) -> tuple[Figure, list[Axes]]:
    """A grid of `count` axes, each `height` high or else square."""
    rows, width = math.ceil(count / columns), (WIDTH - left - right - gap * (columns - 1)) / columns
    height = height or width
    total = top + rows * height + (rows - 1) * row_gap + 0.55
    figure, found = Figure((WIDTH, total)), []
    for row, column in (divmod(index, columns) for index in range(count)):
        x, y = left + column * (width + gap), total - top - height - row * (height + row_gap)
        found.append(figure.add_axes((x / WIDTH, y / total, width / WIDTH, height / total)))
    return figure, found


def count_ticks(count: int, first: int, most: int) -> list[int]:
    """Round numbers among `count` whole ones from `first`."""
    steps = (base * 10**power for power in range(9) for base in (1, 2, 5))
    step = next(step for step in steps if count / step <= most)
    return [value for value in range(first, first + count) if value % step == 0]


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), [shortened(name) for name in names], color=INK)
    axes.tick_params(axis="y", length=0)


def colour_bar(figure: Figure, beside: Axes, colours: ScalarMappable, label: str) -> None:
    box = beside.get_position()
    bar = figure.colorbar(colours, figure.add_axes((box.x1 + 0.15 / WIDTH, box.y0, 0.12 / WIDTH, box.height)))
    bar.set_label(label)
    bar.ax.spines["outline"].set_visible(False)


def spread(wanted: np.ndarray, gap: float) -> np.ndarray:
    """Places between 0 and 1, near the `wanted` ones and in their order, at least `gap` apart."""
    order, offsets = np.argsort(wanted, kind="stable"), gap * np.arange(len(wanted))
    shifted = wanted[order] - offsets  # these must not fall: go halfway between pushing up and pushing down
    rising = (np.maximum.accumulate(shifted) + np.minimum.accumulate(shifted[::-1])[::-1]) / 2
    places = np.empty(len(wanted))
    places[order] = np.clip(rising, 0, max(1 - offsets[-1], 0)) + offsets
    return places


def name_lines(axes: Axes, ends: Sequence[tuple[str, float, dict[str, Any]]]) -> None:
    """Write each (name, last value, style) at the right of its line, so that no reader has to match colours."""
    width, height = np.array(axes.bbox.size) / axes.figure.dpi
    scale = axes.yaxis.get_transform()
    low, high = scale.transform(np.array(axes.get_ylim()))
    wanted = (scale.transform(np.array([value for _, value, _ in ends])) - low) / (high - low)
    common: dict[str, Any] = {"transform": axes.transAxes, "clip_on": False, "scalex": False, "scaley": False}
    for (name, _, line), start, place in zip(ends, wanted, spread(wanted, LABEL_HEIGHT / height), strict=True):
        leader = {**line, **common, "linewidth": 0.6, "linestyle": "-", "markevery": [1]}
        axes.plot([1, 1 + 0.25 / width], [start, place], **leader)
        axes.text(1 + 0.34 / width, place, shortened(name), transform=axes.transAxes, va="center", size=8.5)
