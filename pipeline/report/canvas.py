"""The look of the figures, and their layout. It is worked out in inches, as a layout engine doubles the time.

A figure is a grid of tiles that can each be read alone. A file gets the whole grid, and the page gets the tiles, which
it arranges to fit the screen.
"""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox

from halrp.garbage import collected_after
from pipeline.report.text import shortened

WIDTH = 9.0
KEY_WIDTH = WIDTH / 2
INK = "#1c2430"
MUTED = "#5b6572"
FAINT = "#e4e7eb"
GREY = "#cfd5dc"
# Okabe and Ito's palette for colour-blind readers, less its yellow. A marker and a dash always repeat what it says.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#000000", "#cc79a7", "#e69f00", "#56b4e9")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "<", ">", "*", "p")
DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)))
LABEL_HEIGHT = 0.16
CHARACTER_WIDTH = 0.075
COLOUR_BAR_HEIGHT = 0.55
_HEADING_HEIGHT = 0.3
_BOTTOM = 0.5
_RC = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.titlepad": 7,
    "xtick.labelsize": 8.5,
    "ytick.labelsize": 8.5,
    "legend.fontsize": 8.5,
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "axes.edgecolor": "#aab1bb",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": FAINT,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "lines.markersize": 4.5,
    "svg.fonttype": "none",
    "svg.hashsalt": "halrp",
    "pdf.fonttype": 42,
    "text.parse_math": False,
}
_METADATA: dict[str, Any] = {  # without a date, equal tables give equal files
    "svg": dict.fromkeys(("Date", "Creator", "Format", "Type")),
    "pdf": {"CreationDate": None},
    "png": {},
}

Style = dict[str, Any]


@contextmanager
def style() -> Iterator[None]:
    """Figures are made and rendered inside this, whatever the user's matplotlibrc says."""
    defaults: Any = {key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"}
    with matplotlib.rc_context(defaults | _RC), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # a browser brings its own fonts
        yield


@dataclass(frozen=True)
class Tile:
    axes: Axes
    box: Bbox  # in inches


class Sheet:
    """`count` panels, `columns` to a row. Each is `height` high, or else square. `key` is the height of a legend."""

    def __init__(
        self,
        count: int,
        columns: int,
        height: float | None,
        *,
        left: float = 0.7,
        right: float = 0.2,
        top: float = 0.35,
        key: float = 0.0,
    ) -> None:
        self.tile_width = WIDTH / columns
        self.panel_width = self.tile_width - left - right
        height = height or self.panel_width
        tile_height = top + height + _BOTTOM
        rows = math.ceil(count / columns)
        self.figure = Figure(
            (max(KEY_WIDTH, self.tile_width * min(count, columns)), _HEADING_HEIGHT + key + rows * tile_height)
        )
        self.tiles = []
        for index in range(count):
            row, column = divmod(index, columns)
            x = column * self.tile_width
            y = (rows - 1 - row) * tile_height
            axes = self._axes(x + left, y + _BOTTOM, self.panel_width, height)
            self.tiles.append(Tile(axes, Bbox.from_bounds(x, y, self.tile_width, tile_height)))
        self.panels = [tile.axes for tile in self.tiles]
        self.key: Tile | None = None
        self._key_box = Bbox.from_bounds(0, rows * tile_height, KEY_WIDTH, key)

    def _axes(self, x: float, y: float, width: float, height: float) -> Axes:
        total_width, total_height = self.figure.get_size_inches()
        axes = self.figure.add_axes((x / total_width, y / total_height, width / total_width, height / total_height))
        axes.xaxis.set_label_coords(0.5, -0.27 / height)  # or the ticks are measured to place it, which is slow
        return axes

    def name(self, heading: str) -> None:
        self.figure.text(0.1, self.figure.get_figheight() - 0.2, heading, transform=self.figure.dpi_scale_trans)

    def legend(self, styles: dict[str, Style]) -> None:
        """It needs a `key` of `legend_height(styles)`."""
        axes = self._axes(*self._key_box.bounds)
        axes.set_axis_off()
        handles = [Line2D([], [], **each) for each in styles.values()]
        names = [shortened(name) for name in styles]
        axes.legend(handles, names, loc="center left", ncols=_legend_columns(names), columnspacing=1, borderpad=0)
        self.key = Tile(axes, self._key_box)

    def colour_bar(self, colours: ScalarMappable, label: str) -> None:
        """It needs a `key` of `COLOUR_BAR_HEIGHT`."""
        axes = self._axes(0.3, self._key_box.y0 + 0.22, KEY_WIDTH - 0.6, 0.1)
        self.figure.colorbar(colours, axes, orientation="horizontal")
        axes.set_title(label, size=8.5, weight="normal", color=MUTED, pad=3)
        axes.spines["outline"].set_visible(False)
        self.key = Tile(axes, self._key_box)

    def render(self, kind: str, box: Bbox | None = None) -> bytes:
        sink = io.BytesIO()
        with collected_after():  # or a fifth of a large report's time goes to walking all figures so far
            self.figure.savefig(sink, format=kind, dpi=130, metadata=_METADATA[kind], bbox_inches=box)
        return sink.getvalue()

    def render_tile(self, tile: Tile) -> bytes:
        """As SVG."""
        others = [each for each in (*self.figure.axes, *self.figure.texts) if each is not tile.axes]
        for each in others:
            each.set_visible(False)
        try:
            return self.render("svg", tile.box)
        finally:
            for each in others:
                each.set_visible(True)


def _legend_columns(names: Sequence[str]) -> int:
    return max(1, min(len(names), int(KEY_WIDTH / (width_of(names) + 0.3))))


def legend_height(styles: dict[str, Style]) -> float:
    return 0.08 + 0.19 * math.ceil(len(styles) / _legend_columns(list(styles)))


def line_style(index: int, **changes: Any) -> Style:
    return {
        "color": COLOURS[index % len(COLOURS)],
        "marker": MARKERS[index % len(MARKERS)],
        "linestyle": DASHES[index // len(COLOURS) % len(DASHES)],
        "linewidth": 1.4,
    } | changes


def width_of(names: Sequence[str]) -> float:
    """The inches that the longest of some labels takes."""
    return 0.25 + CHARACTER_WIDTH * max(len(shortened(name)) for name in names)


def title(sheet: Sheet, axes: Axes, text: str, **options: Any) -> None:
    """Cut to the width of the panel."""
    axes.set_title(shortened(text, int((sheet.panel_width + 0.1) / 0.092)), **options)


def count_ticks(count: int, first: int, most: int) -> list[int]:
    """Round numbers among `count` whole ones from `first`."""
    steps = (base * 10**power for power in range(9) for base in (1, 2, 5))
    step = next(step for step in steps if count / step <= most)
    return [value for value in range(first, first + count) if value % step == 0]


def few_ticks(integer: bool = False) -> MaxNLocator:
    return MaxNLocator(4, steps=[1, 2, 5, 10], integer=integer)


def share_limits(panels: Sequence[Axes], axis: str) -> None:
    """Panels that stand side by side invite comparison, so they get the same "x" or "y"."""
    limits = np.array([getattr(axes, f"get_{axis}lim")() for axes in panels])
    for axes in panels:
        getattr(axes, f"set_{axis}lim")(limits.min(), limits.max())


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks([])
    for row, name in enumerate(names):  # as plain texts, which take a fifth of the time of ticks
        offset = -0.06 * axes.figure.dpi / axes.bbox.width
        axes.text(offset, row, shortened(name), transform=axes.get_yaxis_transform(), ha="right", va="center", size=8.5)


def spread(wanted: np.ndarray, gap: float) -> np.ndarray:
    """Places between 0 and 1, near the `wanted` ones and in their order, at least `gap` apart."""
    order = np.argsort(wanted, kind="stable")
    offsets = gap * np.arange(len(wanted))
    shifted = wanted[order] - offsets  # these must not fall: go halfway between pushing up and pushing down
    rising = (np.maximum.accumulate(shifted) + np.minimum.accumulate(shifted[::-1])[::-1]) / 2
    places = np.empty(len(wanted))
    places[order] = np.clip(rising, 0, max(1 - offsets[-1], 0)) + offsets
    return places


def name_lines(axes: Axes, ends: Sequence[tuple[str, float, Style]]) -> None:
    """Write each (name, last value, style) at the right of its line, so that no reader has to match colours."""
    width, height = np.array(axes.bbox.size) / axes.figure.dpi
    scale = axes.yaxis.get_transform()
    low, high = scale.transform(np.array(axes.get_ylim()))
    wanted = (scale.transform(np.array([value for _, value, _ in ends])) - low) / (high - low)
    common: Style = {"transform": axes.transAxes, "clip_on": False, "scalex": False, "scaley": False}
    for (name, _, line), start, place in zip(ends, wanted, spread(wanted, LABEL_HEIGHT / height), strict=True):
        leader: Style = line | common | {"linewidth": 0.6, "linestyle": "-", "markevery": [1]}
        axes.plot([1, 1 + 0.25 / width], [start, place], **leader)
        axes.text(1 + 0.34 / width, place, shortened(name), transform=axes.transAxes, va="center", size=8.5)
