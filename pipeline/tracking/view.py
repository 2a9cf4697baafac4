"""The view of an experiment that MLflow's interface opens on. Its own shows neither parameters nor metrics."""

import json
from typing import Any

VIEW = "halrp"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"
MOST_RUNS_AT_ONCE = 500  # the largest page that the interface offers

_NAME = "attributes.`Run Name`"
_COLUMNS = [
    *(f"metrics.`{name}`" for name in ("acc", "bwt", "mopd", "aopd", "increment", "seconds")),
    *(f"params.`{name}`" for name in ("method", "fraction", "order", "seed")),
    "tags.`sweep`",
]
# The interface averages only the runs that it has loaded. So the bars show figures that every run of a group carries.
_CHARTS = [
    ("BAR", "group_acc", "ACC (%)"),
    ("BAR", "mopd", "MOPD (points)"),
    ("BAR", "group_bwt", "BWT (points)"),
    ("BAR", "group_increment", "Increment"),
]
_SECTION = "methods"


def _chart(kind: str, metric: str, title: str) -> dict[str, Any]:
    return {
        "uuid": f"{_SECTION}-{metric}",
        "type": kind,
        "metricKey": metric,
        "displayName": title,
        "metricSectionId": _SECTION,
        "runsCountToCompare": MOST_RUNS_AT_ONCE,
        "isGenerated": False,
        "deleted": False,
    }


STATE = {
    "selectedColumns": _COLUMNS,
    "columnOrder": [_NAME, *_COLUMNS],
    "columnWidths": {_NAME: 380},
    "groupBy": {"aggregateFunction": "average", "groupByKeys": [{"mode": "tag", "groupByData": "group"}]},
    "runsHiddenMode": "SHOW_ALL",
    "orderByKey": "params.`seed`",  # so that the first page has runs of every group
    "orderByAsc": True,
    "compareRunCharts": [_chart(*chart) for chart in _CHARTS],
    "compareRunSections": [{"uuid": _SECTION, "name": "Methods", "display": True, "isReordered": True}],
    "isAccordionReordered": True,
}
EXPERIMENT_TAGS = {
    "mlflow.experimentKind": "custom_model_development",  # else the interface opens on its pages for language models
    VIEW_TAG: json.dumps(STATE),
}


def page(experiment: str, shared: bool = False) -> str:
    """Below the server's address. A server that `halrp ui` did not start knows the view only as a `shared` one."""
    address = f"#/experiments/{experiment}/runs?workflowType=machine_learning&compareRunsMode=CHART"
    return f"{address}&viewStateShareKey={VIEW}" if shared else address


def browser_defaults(experiments: list[str]) -> dict[str, Any]:
    """Entries of the browser's local storage, which is the only place where the interface keeps a view for good."""
    defaults: dict[str, Any] = {
        "mlflow.workflowType_v1": "machine_learning",
        "runs_page.page_size_v0": MOST_RUNS_AT_ONCE,
    }
    for experiment in experiments:
        defaults[f'MLflowLocalStorage-1.1-ExperimentPage-["{experiment}"]-ReactComponentState'] = STATE
    return defaults
