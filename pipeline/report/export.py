"""The report's tables and figures as files of their own."""

from collections.abc import Collection, Iterator

from pipeline.report import canvas
from pipeline.report.contents import Chart, Section
from pipeline.report.formats import FORMATS
from pipeline.report.tables import Table
from pipeline.report.text import file_name, percent
from pipeline.store.files import Files


def _named(sections: list[Section]) -> Iterator[tuple[str, Table | Chart]]:
    for index, section in enumerate(sections, start=1):
        prefix = f"{index}-{file_name(' '.join(section.study.labels.values()))}-" if len(sections) > 1 else ""
        for part in section.parts:
            suffix = "" if part.fraction is None else f"-{file_name(percent(part.fraction))}"
            yield from ((prefix + item.name + suffix, item) for item in part.items)


def write_tables(files: Files, sections: list[Section]) -> None:
    for name, item in _named(sections):
        for suffix, convert in FORMATS.items():
            if isinstance(item, Table):
                files.write(f"tables/{name}.{suffix}", convert(item).encode())


def write_figures(files: Files, sections: list[Section], folder: str, kind: str, only: Collection[str] = ()) -> None:
    with canvas.style():
        for name, item in _named(sections):
            if isinstance(item, Chart) and (not only or item.name in only):
                files.write(f"{folder}/{name}.{kind}", canvas.render(item.figure, kind))
