"""The report's tables and figures as files of their own."""

from collections.abc import Collection, Iterator

from pipeline.report import canvas
from pipeline.report.contents import Chart, parts
from pipeline.report.formats import FORMATS
from pipeline.report.study import Study
from pipeline.report.tables import Table
from pipeline.report.text import file_name, percent
from pipeline.store.files import Files


def _named(studies: list[Study]) -> Iterator[tuple[str, Table | Chart]]:
    for index, study in enumerate(studies, start=1):
        prefix = f"{index}-{file_name(' '.join(study.labels.values()))}-" if len(studies) > 1 else ""
        for part in parts(study):
            suffix = "" if part.fraction is None else f"-{file_name(percent(part.fraction))}"
            yield from ((prefix + item.name + suffix, item) for item in part.items)


def write_tables(files: Files, studies: list[Study]) -> None:
    for name, item in _named(studies):
        for suffix, convert in FORMATS.items():
            if isinstance(item, Table):
                files.write(f"tables/{name}.{suffix}", convert(item).encode())


def write_figures(files: Files, studies: list[Study], folder: str, kind: str, only: Collection[str] = ()) -> None:
    with canvas.style():
        for name, item in _named(studies):
            if isinstance(item, Chart) and (not only or item.name in only):
                files.write(f"{folder}/{name}.{kind}", canvas.render(item.draw(), kind))
