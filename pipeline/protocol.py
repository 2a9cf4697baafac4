"""The published figures, and where a sweep departs from the protocol behind them."""

import csv
from functools import cache
from importlib.resources import files

from pipeline.config import Config
from pipeline.data.orders import parse_orders
from pipeline.plan import Plan

ORDERS = ["A", "B", "C", "D", "E"]
SEEDS = 5


@cache
def published() -> list[dict[str, str]]:
    """The tables of Li et al., IEEE TKDE 2024 (doi:10.1109/TKDE.2024.3419449), from the first author's slides."""
    return list(csv.DictReader(files("pipeline").joinpath("published.csv").read_text(encoding="utf-8").splitlines()))


def departures(config: Config, plan: Plan) -> list[str]:
    sweep = config.sweep
    model = "lenet" if (plan.benchmark, plan.model.name) == ("omniglot-rotation", "lenet_wide") else plan.model.name
    rows = [row for row in published() if (row["benchmark"], row["model"]) == (plan.benchmark, model)]
    fractions = [f"{value:g}" for value in sweep.fractions if value not in {float(row["fraction"]) for row in rows}]
    asked = len(parse_orders(sweep.orders) or [])
    found = {
        f"{plan.benchmark} on {plan.model.name} was not published": not rows,
        f"fraction {', '.join(fractions)} was not published": rows and fractions,
        f"only the first {config.data.tasks} tasks": config.data.tasks,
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
