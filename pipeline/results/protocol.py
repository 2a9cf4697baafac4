"""The published figures, and where a sweep departs from the protocol behind them."""

import csv
import json
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

from pipeline.config.catalogue import BENCHMARKS
from pipeline.config.orders import parse_orders
from pipeline.config.schema import Config
from pipeline.plan import Plan

ORDERS = ["A", "B", "C", "D", "E"]
SEEDS = 5


@cache
def published() -> list[dict[str, str]]:
    """The tables of Li et al., IEEE TKDE 2024 (doi:10.1109/TKDE.2024.3419449), from the first author's slides."""
    return list(csv.DictReader(files("pipeline").joinpath("published.csv").read_text(encoding="utf-8").splitlines()))


def _published_for(benchmark: str, model: str) -> list[dict[str, str]]:
    model = "lenet" if (benchmark, model) == ("omniglot-rotation", "lenet_wide") else model
    return [row for row in published() if (row["benchmark"], row["model"]) == (benchmark, model)]


def has_dealt_classes(plan: Plan) -> bool:
    """Whether `data.class_seed` has dealt the classes of a published benchmark, which are in order without it."""
    if not _published_for(plan.benchmark, plan.model.name) or not BENCHMARKS[plan.benchmark].dealt:
        return False
    labels = [label for task in plan.tasks for label in task.labels]
    classes = [name for task in plan.tasks for name in task.classes]
    return labels != sorted(labels) and classes != sorted(classes)


def comparable(group: Mapping[str, Any]) -> tuple[dict[str, float], str]:
    """For a row of the summary: the published figures that share its protocol, and why any others are held back."""
    settings = json.loads(group["settings"])
    wanted = settings["implementation"], group["fraction"]
    rows = _published_for(group["benchmark"], group["model"])
    row = next((row for row in rows if (row["method"], float(row["fraction"])) == wanted), None)
    if row is None or not group["n_seeds"]:
        return {}, ""
    tasks = BENCHMARKS[group["benchmark"]].tasks
    for_acc = {
        "the paper recipe, unchanged": group["recipe"] == "paper" and not json.loads(group["changed"]),
        f"all {tasks} tasks": settings["n_tasks"] == tasks,
        "no pretrained base": not settings["pretrained"],
        "the paper's classes in each task": not settings.get("dealt_classes"),
        "the task to be given at test time": group["scenario"] == "task",
    }
    for_opd = {
        "orders A to E": sorted(group["orders"]) == ORDERS,
        f"{SEEDS} seeds": group["n_seeds"] == SEEDS,
        "seeding by position": group["seeding"] == "position",
    }
    figures: dict[str, float] = {}
    for what, needs, names in (("figures need", for_acc, ("acc", "acc_pm")), ("OPD needs", for_opd, ("mopd", "aopd"))):
        unmet = [need for need, met in needs.items() if not met]
        if unmet:
            return figures, f"The published {what} {' and '.join(unmet)}"
        figures |= {name: float(row[name]) for name in names if row[name]}
    return figures, ""


def departures(config: Config, plan: Plan) -> list[str]:
    sweep = config.sweep
    rows = _published_for(plan.benchmark, plan.model.name)
    fractions = [f"{value:g}" for value in sweep.fractions if value not in {float(row["fraction"]) for row in rows}]
    asked = len(parse_orders(sweep.orders) or [])
    found = {
        f"{plan.benchmark} on {plan.model.name} was not published": not rows,
        f"fraction {', '.join(fractions)} was not published": rows and fractions,
        f"only the first {config.data.tasks} tasks": config.data.tasks,
        f"classes dealt by seed {config.data.class_seed}": config.data.class_seed is not None,
        "the task is not given at test time": plan.scenario != "task",
        "a pretrained base": plan.model.pretrained,
        f"recipe {plan.recipe}": plan.recipe != "paper",
        f"orders {', '.join(plan.orders):.40}, not A to E": sorted(plan.orders) != ORDERS,
        f"{len(plan.tasks)} tasks have only {len(plan.orders)} of the {asked} orders": len(plan.orders) < asked,
        f"{len(sweep.seeds)} of {SEEDS} seeds": len(sweep.seeds) != SEEDS,
        "seeding by task, so OPD holds no run-to-run noise": sweep.seeding != "position",
    }
    changes = [
        f"{name} has " + ", ".join(f"{key}={value}" for key, value in setup.changed.items())
        for name, setup in plan.setups.items()
        if setup.changed
    ]
    return [text for text, applies in found.items() if applies] + changes
