"""The report's tables and figures as files of their own, by name."""

from collections.abc import Collection, Iterator

from pipeline.report import canvas
from pipeline.report.contents import Chart, Item, Section
from pipeline.report.formats import FORMATS
from pipeline.report.tables import Table
from pipeline.report.text import file_name, percent

PLOTS = ("scores", "orders", "accuracy-by-fraction")  # those that `dvc plots` shows


def _named(sections: list[Section]) -> Iterator[tuple[str, Item]]:
    for index, section in enumerate(sections, start=1):
        labels = [value for label, value in section.study.labels.items() if (label, value) != ("scenario", "task")]
        prefix = f"{index}-{file_name(' '.join(labels))}-" if len(sections) > 1 else ""
        for part in section.parts:
            suffix = "" if part.fraction is None else f"-{file_name(percent(part.fraction))}"
            yield from ((prefix + item.name + suffix, item) for item in part.items)


def table_files(sections: list[Section]) -> dict[str, bytes]:
    tables = {name: item for name, item in _named(sections) if isinstance(item, Table)}
    return {
        f"tables/{name}.{suffix}": convert(table).encode()
        for name, table in tables.items()
        for suffix, convert in FORMATS.items()
    }


def figure_files(sections: list[Section], folder: str, kind: str, only: Collection[str] = ()) -> dict[str, bytes]:
    charts = {name: item for name, item in _named(sections) if isinstance(item, Chart)}
    with canvas.style():
        return {
            f"{folder}/{name}.{kind}": chart.sheet.render(kind)
            for name, chart in charts.items()
            if not only or chart.name in only
        }
