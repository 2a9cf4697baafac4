"""`report.html`: one file, with nothing to fetch. Its one script shows single trials, and the rest works without."""

import base64
import hashlib
import re
import zlib
from importlib import resources
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jinja2 import Environment, FunctionLoader, StrictUndefined

from pipeline.report import canvas, contents, text
from pipeline.report.study import Study
from pipeline.results.tables import Row

MAX_TRIAL_VALUES = 3_000_000  # accuracies and ranks of single trials on one page: about 3 MB at worst
LISTED_MISSING = 50
_UNUSED_IN_SVG = re.compile(rb'<\?xml.*?\?>|<!DOCTYPE.*?>|(?<=<g) id="[a-z0-9.]+_\d+"|(?<=>)\n *', re.S | re.I)
_FALLBACK_FONTS = re.compile(rb"'DejaVu Sans', [^;\"]*")


def _image(sheet: canvas.Sheet, tile: canvas.Tile) -> str:
    """As an image of its own, an SVG shares no ids with its neighbours."""
    svg = _UNUSED_IN_SVG.sub(b"", sheet.render_tile(tile))
    svg = _FALLBACK_FONTS.sub(b"'DejaVu Sans', Verdana, sans-serif", svg)
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()


def _shown_trials(study: Study, most: int) -> list[Row]:
    """All, or if they are too many, the first ones of each group."""
    trials = study.tables["trials"].select(["trial", "method", "fraction", "order", "seed"]).to_pylist()
    groups: dict[tuple[str, float], list[Row]] = {}
    for trial in trials:
        groups.setdefault((trial["method"], trial["fraction"]), []).append(trial)
    if len(trials) <= most:
        return trials
    return [trial for own in groups.values() for trial in own[: max(1, most // len(groups))]]


def _rows_of(table: pa.Table, keys: list[str]) -> tuple[np.ndarray, pa.Table]:
    """The rows of the trials with those keys, and for each the index of its key."""
    places = pc.index_in(table["trial"], pa.array(keys, pa.string()))
    return places.drop_null().to_numpy(), table.filter(places.is_valid())


def _single_trials(study: Study, most_values: int) -> dict[str, Any]:
    """For page.js. `values` holds for each key its matrix as changes from the row above, then its ranks by task."""
    count = len(study.tasks)
    layers = study.tables["ranks"]["layer"].unique()
    cells = count * (count + 1) // 2
    trials = _shown_trials(study, most_values // (cells + count * len(layers)))
    keys = {key: index for index, key in enumerate(dict.fromkeys(trial["trial"] for trial in trials))}

    owners, accuracy = _rows_of(study.tables["accuracy"].select(["trial", "step", "position", "accuracy"]), list(keys))
    matrices = np.zeros((len(keys), count, count), np.int16)
    hundredths = np.round(100 * accuracy["accuracy"].to_numpy())
    matrices[owners, accuracy["step"].to_numpy(), accuracy["position"].to_numpy()] = hundredths
    changes = np.diff(matrices, axis=1, prepend=0)[:, np.tri(count, dtype=bool)]

    owners, ranks = _rows_of(study.tables["ranks"], list(keys))
    by_layer = np.zeros((len(keys), 2, count, len(layers)), np.int32)
    for index, name in enumerate(("rank", "full_rank")):
        by_layer[owners, index, ranks["task"].to_numpy(), pc.index_in(ranks["layer"], layers).to_numpy()] = ranks[name]

    values = np.hstack([changes, by_layer.reshape(len(keys), 2 * count * len(layers))]).astype("<i4")
    return {
        "tasks": count,
        "layers": layers.to_pylist(),
        "orders": {name: sequence.split("-") for name, sequence in study.orders.items()},
        "trials": [
            [
                row["method"],
                text.percent(row["fraction"]),
                row["order"],
                str(row["seed"]),
                row["trial"][:8],
                keys[row["trial"]],
            ]
            for row in trials
        ],
        "values": base64.b64encode(zlib.compress(values.tobytes())).decode(),
    }


def _resource(name: str) -> str:
    return (resources.files(__package__) / name).read_text(encoding="utf-8")


def render(template: str, **values: Any) -> bytes:
    environment = Environment(
        loader=FunctionLoader(_resource),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": text.percent, "counted": text.counted}
    with canvas.style():
        return environment.get_template(template).render(image=_image, **values).encode()


def render_page(sections: list[contents.Section]) -> bytes:
    script = _resource("page.js.jinja")
    return render(
        "page.html.jinja",
        sections=sections,
        contents=contents,
        listed_missing=LISTED_MISSING,
        single_trials=[_single_trials(section.study, MAX_TRIAL_VALUES // len(sections)) for section in sections],
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
