"""Which tables and figures a study's report has, and what is said of each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from pipeline.report import comparisons, curves, details, tables
from pipeline.report.canvas import Sheet
from pipeline.report.study import Entry, Study, ablations, studies
from pipeline.report.tables import Table
from pipeline.report.text import file_name, percent, shortened
from pipeline.results.paired import differences
from pipeline.results.tables import Tables

# Figures take most of the report's time and size. The tables hold all methods and fractions.
MAX_DRAWN_METHODS = 24
MAX_DRAWN_FRACTIONS = 4
_ALL_PAIRS_UP_TO = 4  # methods. More are compared with the first


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    caption: str
    draw: Callable[[], Sheet]
    fraction: float | None = None

    @cached_property
    def sheet(self) -> Sheet:
        """Made once, whatever the number of formats. Use it inside `canvas.style`."""
        sheet = self.draw()
        sheet.name(self.title if self.fraction is None else f"{self.title}, {percent(self.fraction)} of the data")
        return sheet


Item = Table | Chart


@dataclass(frozen=True)
class Part:
    """What is shown of one fraction, or with None of all together."""

    fraction: float | None
    items: list[Item]


@dataclass(frozen=True)
class Section:
    study: Study
    parts: list[Part]


def _paired(study: Study, fraction: float) -> Iterator[Table]:
    found = [grid for grid in study.grids if grid.labels["fraction"] == fraction]
    baseline = found[0].labels["method"] if len(found) > _ALL_PAIRS_UP_TO else None
    pairs = differences(found, "acc", baseline)
    if pairs:
        yield tables.paired(pairs, "ACC", with_setting=False)


def _of_scores(drawn: list[Entry], scored: list[Entry], methods: list[str]) -> Iterator[Chart]:
    yield Chart(
        "scores",
        "Scores with their intervals",
        "Dots are means, and lines are 95% intervals over seeds. A single seed has no interval.",
        partial(comparisons.scores, drawn),
    )
    for ablation in ablations(scored):
        yield Chart(
            f"ablation-{file_name(ablation.setting)}",
            f"Scores against {shortened(ablation.setting)}",
            "Dots are means, and upright lines are 95% intervals over seeds.",
            partial(curves.ablation, ablation),
        )
    yield Chart(
        "accuracy-over-tasks",
        "Accuracy over tasks",
        "Test accuracy after each step, averaged over orders and seeds. The curve of all tasks so far ends in ACC, "
        "and its mean is the average incremental accuracy.",
        partial(curves.accuracy_over_tasks, drawn, methods),
    )


def _of_order(drawn: list[Entry]) -> Chart:
    return Chart(
        "orders",
        "Accuracy per task across orders",
        "Each task's accuracy after the last one was learned, averaged over seeds. The longer a bar, the more the "
        "order matters.",
        partial(details.orders, drawn),
    )


def _of_learning(drawn: list[Entry]) -> Iterator[Chart]:
    yield Chart(
        "forgetting",
        "Forgetting per task",
        "Accuracy just after a task was learned minus that at the end, averaged over orders and seeds. "
        "A row's mean is the method's BWT, and a negative value is a gain.",
        partial(details.forgetting, drawn),
    )
    yield Chart(
        "matrices",
        "Accuracy matrices",
        "Row t holds the accuracy on every task so far, once t are learned, averaged over orders and seeds. "
        "A column that darkens downwards is a task being forgotten.",
        partial(details.matrices, drawn),
    )
    ranked = [entry for entry in drawn if entry.ranks]
    if ranked:
        caption = (
            "The mean rank over tasks and trials, out of the layer's full rank. Lines run from the least to the most."
        )
        if len({layer for entry in ranked for layer in entry.ranks["layer"]}) > details.MAX_LAYERS:
            caption += f" Only the first {details.MAX_LAYERS} layers are drawn."
        yield Chart("ranks", "Ranks per layer", caption, partial(details.ranks, ranked))
    trained = [entry for entry in drawn if entry.losses]
    if trained:
        yield Chart(
            "losses",
            "Training loss by phase",
            "Each epoch's mean, averaged over the tasks and trials that have it. It includes a method's own penalties.",
            partial(curves.losses, trained),
        )


def _of_costs(drawn: list[Entry], methods: list[str]) -> Iterator[Chart]:
    yield Chart(
        "size-and-time",
        "Model increment and time",
        "Means per trial. Time is that of learning and evaluating all tasks, with shared work charged in full.",
        partial(comparisons.size_and_time, drawn),
    )
    yield Chart(
        "over-tasks",
        "Memory and time over tasks",
        "Means over orders and seeds. The full state is the model and what only further learning needs. "
        "A worker's RAM also holds its libraries, the data, and what earlier trials left.",
        partial(curves.costs_over_tasks, drawn, methods),
    )


def drawn_fractions(study: Study) -> list[float]:
    """The largest, the smallest and some spread between them."""
    fractions = study.fractions
    picks = np.linspace(0, len(fractions) - 1, min(len(fractions), MAX_DRAWN_FRACTIONS)).round()
    return [fractions[int(index)] for index in picks]


def _items(study: Study, fraction: float, methods: list[str]) -> Iterator[Item]:
    entries = study.at(fraction)
    scored = [entry for entry in entries if entry.is_scored]
    drawn = [entry for entry in scored if entry.method in methods and fraction in drawn_fractions(study)]
    yield tables.scores(entries)
    if drawn:
        yield from _of_scores(drawn, scored, methods)
    if not scored:
        return
    yield tables.mean_sd(entries)
    yield from _paired(study, fraction)
    if drawn:
        yield _of_order(drawn)
    yield from tables.opd_by_task(scored)
    yield from tables.noise(scored)
    yield from tables.first_tasks(drawn)
    if drawn:
        yield from _of_learning(drawn)
    yield tables.costs(scored)
    if drawn:
        yield from _of_costs(drawn, methods)


def _across_fractions(study: Study, scored: list[Entry], methods: list[str]) -> list[Item]:
    caption = "Mean ACC, with 95% intervals over seeds."
    if len(methods) > curves.MAX_SHARED_LINES:
        caption += " Grey lines are the other methods."
    if any(entry.published for entry in scored):
        caption += " Large hollow markers are the published figures."
    draw = partial(curves.by_fraction, scored, methods)
    return [Chart("accuracy-by-fraction", "Accuracy against data fraction", caption, draw), *tables.by_fraction(study)]


def _parts(study: Study) -> Iterator[Part]:
    methods = study.methods[:MAX_DRAWN_METHODS]
    for fraction in study.fractions:
        items = _items(study, fraction, methods)
        yield Part(fraction, [replace(item, fraction=fraction) if isinstance(item, Chart) else item for item in items])
    scored = [entry for entry in study.entries if entry.is_scored]
    if len({entry.fraction for entry in scored}) > 1:
        yield Part(None, _across_fractions(study, scored, methods))


def sections(results: Tables) -> list[Section]:
    """From the per-trial tables, `opd` and `summary`."""
    return [Section(study, list(_parts(study))) for study in studies(results)]
