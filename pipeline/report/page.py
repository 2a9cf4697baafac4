"""`report.html`: one file, with no script and nothing to fetch."""

import base64
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from pipeline.report import canvas, contents, text
from pipeline.report.study import Study, studies
from pipeline.results.tables import Tables
from pipeline.store.files import Files

REPORT = "report.html"


def _image(chart: contents.Chart) -> str:
    """As an image of its own, an SVG shares no ids with its neighbours."""
    return "data:image/svg+xml;base64," + base64.b64encode(canvas.render(chart.draw(), "svg")).decode()


def render_page(found: list[Study]) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"image": _image, "percent": text.percent, "counted": text.counted}
    template = environment.from_string(files(__package__).joinpath("page.html.jinja").read_text(encoding="utf-8"))
    with canvas.style():
        return template.render(studies=found, contents=contents)


def write_report(files: Files, tables: Tables) -> None:
    """From the per-trial tables and `summary`."""
    files.write(REPORT, render_page(studies(tables)).encode())
