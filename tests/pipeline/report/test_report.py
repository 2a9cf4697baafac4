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

from benchmarks.synthetic_store import fill, synthetic_plan, synthetic_store
from pipeline import stage_files
from pipeline.report import canvas, text
from pipeline.report.contents import Chart, sections
from pipeline.report.page import render_page
from pipeline.results.summary import aggregate
from pipeline.results.tables import evaluate
from pipeline.store.trials import Store
from tests.results import HOSTILE, browser_page, halrp, results
from tests.sweeps import ROOT, run, table

FIGURES = {"scores", "orders", "forgetting", "matrices", "ranks", "size-and-time", "over-tasks"}
FIGURES |= {"accuracy-over-tasks", "losses"}
NAME = HOSTILE.replace("\x07", " ")


def studied(folder, plan):
    tables = results(folder, plan)
    return sections(tables | aggregate(tables))


def drawn(section):
    return {item.name: item.sheet for part in section.parts[::2] for item in part.items if isinstance(item, Chart)}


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
    assert {f"results/{path.name}" for path in staged.glob("[!.]*")} == declared
    assert (staged / "plots/accuracy-by-fraction.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.stack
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


@pytest.mark.stack
def test_fifteen_methods_stand_beside_the_published_figures(page, tmp_path):
    plan = synthetic_plan(15, 5, 5, [1.0], benchmark="cifar100-split", seeding="position")
    (tmp_path / "report.html").write_bytes(render_page(studied(tmp_path, plan)))
    page.goto((tmp_path / "report.html").as_uri())
    rows = page.locator(".scores tbody tr")
    assert rows.count() == 15
    cells = dict(zip(page.locator(".scores thead th").all_inner_texts(), rows.first.locator("> *").all(), strict=True))
    assert [cells[f"Published {name}"].inner_text().split()[0] for name in ("ACC", "MOPD")] == ["67.92", "3.90"]
    assert_readable(page)


def assert_readable(page):
    """On a phone and on a laptop, every figure and value is in view, and the figures' text has at least 8 pixels."""
    for width in (390, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        boxes = "all => all.map(each => each.getBoundingClientRect()).filter(box => box.width)"
        edges = page.locator("img, figure td").evaluate_all(boxes + ".map(box => [box.left, box.right])")
        assert len(edges) > 100 and np.min(edges) >= 0 and np.max(edges) <= width
        scales = "all => all.filter(each => each.width).map(each => each.width / each.naturalWidth)"
        assert 8.5 * 96 / 72 * min(page.locator("img:visible").evaluate_all(scales)) >= 8


@pytest.mark.stack
def test_any_single_trial_can_be_chosen(page, staged):
    page.goto((staged / "report.html").as_uri())
    assert_readable(page)
    accuracy, ranks = table(staged, "accuracy"), table(staged, "ranks")
    for method, fraction, order, seed in [("stl", 1.0, "C", 1), ("halrp", 0.25, "B", 1), ("halrp", 1.0, "A", 0)]:
        for name, value in {"method": method, "data": f"{fraction:.0%}", "order": order, "seed": str(seed)}.items():
            page.select_option(f"select[name={name}]", value)
        chosen = f"method == '{method}' and fraction == {fraction} and order == '{order}' and seed == {seed}"
        cells = accuracy.query(chosen)
        assert page.inner_text("output") == cells.trial.iloc[0][:8]
        assert list(map(float, page.locator(".matrix td").all_inner_texts())) == pytest.approx(cells.accuracy.tolist())
        learned = cells.query("step == 9").task.tolist()
        assert page.locator(".matrix thead th").all_inner_texts()[1:] == list(map(str, learned))
        shown = [text for text in page.locator(".layer-ranks td").all_text_contents() if text != "–"]
        by_layer = ranks.query(chosen).groupby("layer", sort=False)["rank"]
        assert list(map(int, shown)) == [rank for _, own in by_layer for rank in own]


@pytest.mark.stack
def test_missing_trials_are_marked(page, tmp_path):
    plan, store = synthetic_plan(["stl", "l2"], 2, 2, [1.0], tasks=2), Store(str(tmp_path))
    fill(store, plan, plan.trials[:3])
    tables = evaluate(plan, store, {plan.trials[-1].key: HOSTILE})
    (tmp_path / "report.html").write_bytes(render_page(sections(tables | aggregate(tables))))
    page.goto((tmp_path / "report.html").as_uri())
    assert "Missing: 5 trials" in page.inner_text(".missing") and HOSTILE in page.text_content(".missing")
    assert page.locator(".scores [data-label='Missing trials']").all_inner_texts() == ["1", "4"]
    assert page.locator(".scores [data-label='ACC']").last.inner_text() == "–"


def ablated(values, **grid):
    """A plan with a variant of HALRP for each (alpha, lr)."""
    plan = synthetic_plan([f"halrp[alpha={alpha},lr={lr}]" for alpha, lr in values], **grid)
    setups = {
        name: replace(setup, recipe=setup.recipe | {"lr": lr}, settings={"alpha": alpha})
        for (name, setup), (alpha, lr) in zip(plan.setups.items(), values, strict=True)
    }
    return replace(plan, setups=setups)


def test_a_grid_of_settings_is_plotted_against_each(tmp_path):
    values = [(alpha, lr) for alpha in (0.9, 0.5, 0.7) for lr in (0.001, 0.1)]
    (section,) = studied(tmp_path, ablated(values, fractions=[1.0], tasks=3))
    acc = table(tmp_path, "trials").groupby("method").acc.mean()
    with canvas.style():
        sheets = drawn(section)
        for name in ("ablation-alpha", "ablation-lr"):
            assert_nothing_overlaps(name, sheets[name])
    lines = sheets["ablation-alpha"].panels[0].lines
    for line, lr in zip(lines, (0.001, 0.1), strict=True):
        expected = [(alpha, acc[f"halrp[alpha={alpha},lr={lr}]"]) for alpha in (0.5, 0.7, 0.9)]
        np.testing.assert_allclose(line.get_xydata(), expected)
    assert len(sheets["ablation-lr"].panels[0].lines) == 3


def test_figures_hold_the_tables_numbers(tmp_path):
    (section,) = studied(tmp_path, synthetic_plan(["l2", "halrp"], fractions=[1.0], tasks=4))
    cells = table(tmp_path, "accuracy").query("method == 'l2'")
    final, learned = cells[cells.step == 3], cells[cells.step == cells.position]
    with canvas.style():
        sheets = drawn(section)
    axes = {name: sheet.panels for name, sheet in sheets.items()}
    assert all("100% of the data" in sheet.figure.texts[0].get_text() for sheet in sheets.values())
    assert axes["orders"][0].get_ylim() == axes["orders"][1].get_ylim()
    assert axes["scores"][2].get_xlim() == axes["scores"][3].get_xlim()
    curve = cells.groupby("step").accuracy.mean()
    np.testing.assert_allclose(axes["accuracy-over-tasks"][0].lines[0].get_ydata(), curve)
    losses = table(tmp_path, "losses").query("method == 'l2'").groupby(["phase", "epoch"], sort=False).loss.mean()
    np.testing.assert_allclose(np.concatenate([line.get_ydata() for line in axes["losses"][0].lines]), losses)
    by_task = next(item for item in section.parts[0].items if item.name == "opd-by-task")
    by_order = final.pivot_table("accuracy", "order", "task")
    expected = [(f"{np.ptp(by_order[task]):.2f}", f"worst: {by_order[task].idxmin()}") for task in range(4)]
    assert [(row[1].text, row[1].note) for row in by_task.rows] == expected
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


def written(axes):
    """The texts that a panel shows."""
    yield from (*axes.texts, axes._left_title, *(axes.get_legend().texts if axes.get_legend() else ()))
    for axis in (axes.xaxis, axes.yaxis) if axes.axison else ():
        yield axis.label
        low, high = sorted(axis.get_view_interval())
        for place, label in zip(axis.get_ticklocs(), axis.get_ticklabels(), strict=False):
            yield from [label] if low <= place <= high else []


def assert_nothing_overlaps(name, sheet):
    renderer = FigureCanvasAgg(sheet.figure).get_renderer()
    sheet.figure.draw(renderer)
    for tile in filter(None, [sheet.key, *sheet.tiles]):
        frame = tile.box.transformed(sheet.figure.dpi_scale_trans)
        texts = [each for each in written(tile.axes) if each.get_text()]
        boxes = [each.get_window_extent(renderer).padded(-1) for each in texts]
        for each, box in zip(texts, boxes, strict=True):
            assert frame.contains(*box.min) and frame.contains(*box.max), (name, each)
            assert box.count_overlaps(boxes) == 1, (name, each)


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
        for name, sheet in drawn(section).items():
            assert_nothing_overlaps(name, sheet)


@pytest.mark.parametrize("length", [17, 22, 28])
def test_variants_keep_distinct_names_in_a_narrow_panel(length):
    names = {f"halrp[alpha={alpha},warmup_epochs={epochs},lr=1]" for alpha in (0.5, 0.8) for epochs in (1, 2)}
    short = {text.shortened(name, length) for name in names}
    assert len(short) == 4 and max(map(len, short)) <= length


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


@pytest.mark.stack
def test_names_stay_text_in_the_page(page, hostile):
    page.goto((hostile / "report.html").as_uri())
    assert page.locator("#x, i").count() == 0
    assert page.locator(".scores tbody th").first.text_content() == HOSTILE
    assert page.locator("select[name=method] option").first.text_content() == HOSTILE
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
