"""The report, from synthetic stores: its numbers, its formats, and the page in a real browser."""

import base64
import csv
import re
import shutil
import sys
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pyarrow.parquet as pq
import pytest
from markdown_it import MarkdownIt
from matplotlib.backends.backend_agg import FigureCanvasAgg
from ruamel.yaml import YAML

from benchmarks.synthetic_store import synthetic_plan, synthetic_store
from pipeline import stage_files
from pipeline.report import canvas, text
from pipeline.report.contents import Chart, sections
from pipeline.report.page import write_report
from pipeline.results.summary import aggregate
from pipeline.store.files import open_files
from tests.results import HOSTILE, browser_page, halrp, results
from tests.sweeps import ROOT, run, table

FIGURES = {"scores", "orders", "forgetting", "matrices", "ranks", "size-and-time", "over-tasks"}
NAME = HOSTILE.replace("\x07", " ")


def studied(folder, plan):
    tables = results(folder, plan)
    return sections(tables | aggregate(tables))


def drawn(section):
    return {item.name: item.figure for part in section.parts[::2] for item in part.items if isinstance(item, Chart)}


@pytest.fixture(scope="module")
def page():
    with browser_page() as page:
        yield page


@pytest.fixture(scope="module")
def staged(tmp_path_factory):
    """A sweep of the default's shape, after the last two DVC stages have run where torch cannot be imported."""
    folder, plan = tmp_path_factory.mktemp("staged"), synthetic_plan()
    (folder / "torch.py").write_text("raise RuntimeError('torch was imported')")
    (folder / stage_files.FOLDER).mkdir(parents=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        stage_files.write_trials(plan, synthetic_store(folder / "store", plan))
    for stage in ("evaluate", "aggregate"):
        run(folder, sys.executable, "-m", f"stages.{stage}", PYTHONPATH=str(ROOT))
    return folder / "results"


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """`halrp report` on two folders, with markup in every name that a user chooses."""
    folder = tmp_path_factory.mktemp("hostile")
    for index, method in enumerate([HOSTILE, "$\\x$ <i>"]):
        plan = synthetic_plan([method], 2, 2, [1.0], tasks=2, model=HOSTILE)
        results(folder / str(index), replace(plan, tasks=[replace(task, classes=[HOSTILE]) for task in plan.tasks]))
    assert "8 trials" in halrp("report", folder / "0", (folder / "1").as_uri(), folder / "0", "--out", folder / "out")
    return folder / "out"


def test_the_stages_write_what_dvc_expects(staged):
    stages = YAML().load(ROOT / "dvc.yaml")["stages"]
    outs = [*stages["evaluate"]["outs"], *stages["aggregate"]["outs"], *stages["aggregate"]["metrics"]]
    declared = {out if isinstance(out, str) else next(iter(out)) for out in outs}
    assert {f"results/{path.name}" for path in staged.iterdir()} == declared
    assert (staged / "plots/accuracy-by-fraction.png").read_bytes().startswith(b"\x89PNG")


def test_the_page_works_offline_and_shows_the_summary(page, staged):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((staged / "report.html").as_uri())
    summary = table(staged, "summary").set_index(["method", "fraction"])
    for label, fraction in (("100%", 1.0), ("25%", 0.25)):
        page.click(f"label:text-is('{label}')")
        shown = page.locator(".panel figure:has(img):visible").evaluate_all("all => all.map(each => each.className)")
        assert set(shown) == FIGURES
        row = page.locator(".scores tbody tr:visible").first.inner_text()
        names = [name + end for name in ("acc", "bwt", "mopd", "aopd") for end in ("", "_low", "_high")]
        numbers = [float(each) for each in re.findall(r"-?\d+\.\d+", row.replace("−", "-"))]
        assert numbers == pytest.approx(summary.loc[("halrp", fraction), names].tolist(), abs=0.0051)
    assert page.locator(".accuracy-by-fraction img").is_visible()
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert [url for url in requests if not url.startswith("data:")] == [page.url]


def test_fifteen_methods_stand_beside_the_published_figures(page, tmp_path):
    plan = synthetic_plan(15, 5, 5, [1.0], benchmark="cifar100-split", seeding="position")
    write_report(open_files(str(tmp_path)), studied(tmp_path, plan))
    page.goto((tmp_path / "report.html").as_uri())
    rows = page.locator(".scores tbody tr")
    assert rows.count() == 15
    cells = dict(zip(page.locator(".scores thead th").all_inner_texts(), rows.first.locator("> *").all(), strict=True))
    assert [cells[f"Published {name}"].inner_text().split()[0] for name in ("ACC", "MOPD")] == ["67.92", "3.90"]
    page.set_viewport_size({"width": 420, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 420


def test_figures_hold_the_tables_numbers(tmp_path):
    (section,) = studied(tmp_path, synthetic_plan(["l2", "halrp"], fractions=[1.0], tasks=4))
    cells = table(tmp_path, "accuracy").query("method == 'l2'")
    final, learned = cells[cells.step == 3], cells[cells.step == cells.position]
    with canvas.style():
        axes = {name: figure.axes for name, figure in drawn(section).items()}
    matrix = cells.pivot_table("accuracy", "step", "position")
    np.testing.assert_allclose(axes["matrices"][0].images[0].get_array().filled(np.nan), matrix)
    lost = learned.groupby("task").accuracy.mean() - final.groupby("task").accuracy.mean()
    np.testing.assert_allclose(axes["forgetting"][0].images[0].get_array()[0], lost, atol=1e-9)
    by_order = [line.get_ydata() for line in axes["orders"][0].lines]
    np.testing.assert_allclose(by_order, final.pivot_table("accuracy", "order", "task"))
    ranks = table(tmp_path, "ranks").groupby("layer", sort=False)["rank"].mean()
    np.testing.assert_allclose([bar.get_width() for bar in axes["ranks"][0].patches], ranks)
    sizes = table(tmp_path, "resources").query("method == 'l2'").groupby("step").learning_bytes.mean()
    np.testing.assert_allclose(axes["over-tasks"][0].lines[0].get_ydata(), sizes / 1e6)


def written(figure):
    """The texts that a figure shows."""
    for axes in figure.axes:
        yield from (*axes.texts, axes._left_title, axes._right_title, axes.xaxis.label, axes.yaxis.label)
        for axis in (axes.xaxis, axes.yaxis):
            low, high = sorted(axis.get_view_interval())
            for place, label in zip(axis.get_ticklocs(), axis.get_ticklabels(), strict=False):
                yield from [label] if low <= place <= high else []


@pytest.mark.parametrize(
    "grid",
    [
        {"methods": 15, "tasks": 100, "orders": 2, "fractions": [0.05, 1.0]},
        {"methods": ["halrp", *(f"a variant with a rather long name, number {n}" for n in range(4))], "orders": 7},
        {"methods": 1, "tasks": 1, "orders": 1, "seeds": 1},
    ],
)
def test_no_text_overlaps_another_or_leaves_its_figure(tmp_path, grid):
    (section,) = studied(tmp_path, synthetic_plan(**{"fractions": [1.0], "seeds": 1} | grid))
    with canvas.style():
        for name, figure in drawn(section).items():
            renderer = FigureCanvasAgg(figure).get_renderer()
            figure.draw(renderer)
            texts = [each for each in written(figure) if each.get_text()]
            boxes = [each.get_window_extent(renderer).padded(-1) for each in texts]
            for each, box in zip(texts, boxes, strict=True):
                assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max), (name, each)
                assert box.count_overlaps(boxes) == 1, (name, each)


def test_lines_differ_by_more_than_colour():
    styles = [canvas.line_style(index) for index in range(15)]
    assert len({(style["marker"], style["linestyle"]) for style in styles}) == 15


def test_unlike_sweeps_are_shown_apart(tmp_path):
    for recipe in ("paper", "fast"):
        results(tmp_path / recipe, synthetic_plan(["stl"], 1, 1, [1.0], tasks=2, recipe=recipe))
    halrp("report", tmp_path / "paper", tmp_path / "fast", "--out", tmp_path)
    for number, recipe in enumerate(("paper", "fast"), start=1):
        with open(tmp_path / f"tables/{number}-custom-lenet-{recipe}-task-scores-100.csv") as file:
            assert [float(row["acc"]) for row in csv.DictReader(file)] == table(
                tmp_path / recipe, "trials"
            ).acc.tolist()


def test_names_stay_text_in_the_page(page, hostile):
    page.goto((hostile / "report.html").as_uri())
    assert page.locator("#x, i").count() == 0
    assert page.locator(".scores tbody th").first.text_content() == HOSTILE
    assert HOSTILE in page.locator("details").last.text_content() and HOSTILE in page.text_content("h1")
    svg = ElementTree.fromstring(base64.b64decode(page.get_attribute(".scores img", "src").partition(",")[2]))
    assert "$\\x$ <i>" in svg.itertext()


def test_names_stay_text_in_csv_markdown_and_file_names(hostile):
    with open(hostile / "tables/scores-100.csv", encoding="utf-8") as file:
        assert [row["method"] for row in csv.DictReader(file)] == [f"'{NAME}", "$\\x$ <i>"]
    html = MarkdownIt().enable("table").render((hostile / "tables/scores-100.md").read_text(encoding="utf-8"))
    rows = ElementTree.fromstring(f"<div>{html}</div>").findall(".//tbody/tr")
    assert [row[0].text for row in rows] == [NAME, "$\\x$ <i>"] and rows[0][-1].text == "2 × 2"
    assert {path.name for path in (hostile / "figures").iterdir()} == {
        f"{name}-100.pdf" for name in FIGURES - {"ranks"}
    }
    assert all(path.read_bytes().startswith(b"%PDF") for path in (hostile / "figures").iterdir())
    assert re.fullmatch(r"[a-z0-9-]+", text.file_name(HOSTILE))


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext")
def test_the_latex_compiles_and_names_stay_text(hostile, tmp_path):
    body = "\n".join(path.read_text(encoding="utf-8") for path in sorted(hostile.glob("tables/*.tex")))
    preamble = r"\documentclass{article}\usepackage{booktabs}\DeclareUnicodeCharacter{540D}{?}\pdfpagewidth=60cm"
    (tmp_path / "t.tex").write_text(f"{preamble}\\begin{{document}}\n{body}\\end{{document}}", encoding="utf-8")
    run(tmp_path, "pdflatex", "-interaction=nonstopmode", "-halt-on-error", "t.tex")
    printed = run(tmp_path, "pdftotext", "-layout", "t.pdf", "-")
    assert "&amp; $\\frac{$ 50%" in printed and "$\\x$ <i>" in printed


def test_bad_folders_are_refused_with_the_cause(tmp_path):
    assert "has no accuracy.parquet" in halrp("report", tmp_path, status=2)
    tables = results(tmp_path, synthetic_plan(1, 1, 2, [1.0], tasks=2))
    path = tmp_path / "trials.parquet"
    assert "is a file" in halrp("report", path, status=2)
    for damaged, cause in (
        (tables["trials"].drop_columns("data"), "lacks the columns data"),
        (tables["trials"].replace_schema_metadata({"halrp_format": "99"}), "has format 99"),
        (tables["trials"].slice(1), "not of the same trials"),
    ):
        pq.write_table(damaged, path)
        assert cause in halrp("report", tmp_path, status=2)
    path.write_bytes(b"not Parquet")
    assert "cannot be read" in halrp("report", tmp_path, status=2)
