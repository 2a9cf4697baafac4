"""`report.html`: one file, with no script and nothing to fetch."""

import base64
from importlib import resources

from jinja2 import Environment, StrictUndefined

from pipeline.report import canvas, contents, text
from pipeline.store.files import Files

REPORT = "report.html"


def _image(chart: contents.Chart) -> str:
    """As an image of its own, an SVG shares no ids with its neighbours."""
    return "data:image/svg+xml;base64," + base64.b64encode(canvas.render(chart.figure, "svg")).decode()


def write_report(files: Files, sections: list[contents.Section]) -> None:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"image": _image, "percent": text.percent, "counted": text.counted}
    template = environment.from_string((resources.files(__package__) / "page.html.jinja").read_text(encoding="utf-8"))
    with canvas.style():
        files.write(REPORT, template.render(sections=sections, contents=contents).encode())
