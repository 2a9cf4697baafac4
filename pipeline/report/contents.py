"""Which tables and figures a study's report has, and what is said of each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from matplotlib.figure import Figure

from pipeline.report import comparisons, details, tables
from pipeline.report.study import Group, Study, studies
from pipeline.report.tables import Table
from pipeline.results.tables import Tables

# Figures take most of the report's time and size. The tables hold all methods and fractions.
MAX_DRAWN_METHODS, MAX_DRAWN_FRACTIONS = 24, 4


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    caption: str
    draw: Callable[[], Figure]

    @cached_property
    def figure(self) -> Figure:
        """Made once, whatever the number of formats. Use it inside `canvas.style`."""
        return self.draw()


@dataclass(frozen=True)
class Part:
    """What is shown of one fraction, or with None of all together."""

    fraction: float | None
    items: list[Table | Chart]


@dataclass(frozen=True)
class Section:
    study: Study
    parts: list[Part]


def _charts(groups: list[Group], methods: list[str]) -> Iterator[Chart]:
    yield Chart(
        "scores",
        "Scores with their intervals",
        "Dots are means, and lines are 95% intervals over seeds. A single seed has no interval.",
        partial(comparisons.scores, groups),
    )
    yield Chart(
        "orders",
        "Accuracy per task across orders",
        "Each task's accuracy after the last one was learned, averaged over seeds. The longer a bar, the more the "
        "order matters. All panels span the same number of points.",
        partial(details.orders, groups),
    )
    yield Chart(
        "forgetting",
        "Forgetting per task",
        "Accuracy just after a task was learned minus that at the end, averaged over orders and seeds. "
        "A row's mean is the method's BWT, and a negative value is a gain.",
        partial(details.forgetting, groups),
    )
    yield Chart(
        "matrices",
        "Accuracy matrices",
        "Row t holds the accuracy on every task so far, once t are learned, averaged over orders and seeds. "
        "A column that darkens downwards is a task being forgotten.",
        partial(details.matrices, groups),
    )
    if ranked := [group for group in groups if group.ranks]:
        cut = len({layer for group in ranked for layer in group.ranks["layer"]}) > details.MAX_LAYERS
        yield Chart(
            "ranks",
            "Ranks per layer",
            "The mean rank over tasks and trials, out of the layer's full rank. Lines run from the least to the most."
            + (f" Only the first {details.MAX_LAYERS} layers are drawn." if cut else ""),
            partial(details.ranks, ranked),
        )
    yield Chart(
        "size-and-time",
        "Model increment and time",
        "Means per trial. Time is that of learning and evaluating all tasks, with shared work charged in full.",
        partial(comparisons.size_and_time, groups),
    )
    yield Chart(
        "over-tasks",
        "Memory and time over tasks",
        "Means over orders and seeds. The full state is the model and what only further learning needs. "
        "A worker's RAM also holds its libraries, the data, and what earlier trials left.",
        partial(comparisons.over_tasks, groups, methods),
    )


def drawn_fractions(study: Study) -> list[float]:
    """The largest, the smallest and some spread between them."""
    fractions = study.fractions
    picks = np.linspace(0, len(fractions) - 1, min(len(fractions), MAX_DRAWN_FRACTIONS)).round()
    return [fractions[int(index)] for index in picks]


def _parts(study: Study) -> list[Part]:
    methods, found = study.methods[:MAX_DRAWN_METHODS], []
    for fraction in study.fractions:
        groups = study.at(fraction)
        drawn = [group for group in groups if group.method in methods and fraction in drawn_fractions(study)]
        charts = list(_charts(drawn, methods)) if drawn else []
        of_order = [*tables.noise(groups), *tables.first_tasks(drawn)]
        items: list[Table | Chart] = [tables.scores(groups), *charts[:2], *of_order, *charts[2:-2]]
        found.append(Part(fraction, [*items, tables.costs(groups), *charts[-2:]]))
    if len(study.fractions) > 1:
        published = " Large hollow markers are the published figures." if any(g.published for g in study.groups) else ""
        grey = " Grey lines are the other methods." if len(methods) > comparisons.MAX_SHARED_LINES else ""
        chart = Chart(
            "accuracy-by-fraction",
            "Accuracy against data fraction",
            f"Mean ACC, with 95% intervals over seeds.{grey}{published}",
            partial(comparisons.by_fraction, study.groups, methods),
        )
        found.append(Part(None, [chart, *tables.by_fraction(study)]))
    return found


def sections(results: Tables) -> list[Section]:
    """From the per-trial tables, `opd` and `summary`."""
    return [Section(study, _parts(study)) for study in studies(results)]
