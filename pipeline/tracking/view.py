"""The view of an experiment that MLflow's interface opens on. Its own shows neither parameters nor metrics."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from pipeline.digests.content import digest

VIEW = "halrp"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"
USUAL_PAGE = 100  # runs that the interface loads at first
LARGEST_PAGE = 500

_MAX_TAG = 5000  # characters, of an experiment's
_NAME = "attributes.`Run Name`"
_COLUMNS = [
    *(f"metrics.`{name}`" for name in ("acc", "bwt", "mopd", "aopd", "increment", "seconds")),
    *(f"params.`{name}`" for name in ("method", "fraction", "order", "seed")),
    "tags.`sweep`",
]
# The interface averages only the runs that it has loaded. So the bars show figures that every run of a group carries.
_BARS = ("group_acc", "mopd", "group_increment")
_SECTION = "methods"
# Each default is set once, so that what the user then changes in the interface stays. New groups start out closed.
_SET_DEFAULTS = """
for (const [key, value, version] of %s) {
  const own = localStorage.getItem("halrp:" + key) === version ? JSON.parse(localStorage.getItem(key)) : value;
  if (own?.groupsExpanded) own.groupsExpanded = {...value.groupsExpanded, ...own.groupsExpanded};
  localStorage.setItem(key, JSON.stringify(own ?? value));
  localStorage.setItem("halrp:" + key, version);
}
"""
# Beside the charts, the list of groups is their legend. Until the user drags it, it is too narrow for any label.
STYLE = '.react-resizable[style*="295px"] { flex-basis: 440px !important }'


def _bars(metric: str) -> dict[str, Any]:
    return {"uuid": f"{_SECTION}-{metric}", "type": "BAR", "metricKey": metric, "metricSectionId": _SECTION}


def _state(groups: Collection[str], fits_one_page: bool) -> dict[str, Any]:
    height = 420 if len(groups) <= 10 else 800
    return {
        "selectedColumns": _COLUMNS,
        "columnOrder": [_NAME, *_COLUMNS],
        "columnWidths": {_NAME: 380},
        "groupBy": {"aggregateFunction": "average", "groupByKeys": [{"mode": "tag", "groupByData": "group"}]},
        "groupsExpanded": {f"tag.group.{group}": False for group in sorted(groups)},
        "runsHiddenMode": "SHOW_ALL",
        # The best first, unless that would leave the worst off the first page.
        "orderByKey": "metrics.`group_acc`" if fits_one_page else "params.`seed`",
        "orderByAsc": not fits_one_page,
        "compareRunCharts": [_bars(metric) for metric in _BARS],
        "compareRunSections": [{"uuid": _SECTION, "name": "Methods", "display": True, "cardHeight": height}],
        "isAccordionReordered": True,
    }


def experiment_tags(groups: Collection[str], fits_one_page: bool) -> dict[str, str]:
    state = _state(groups, fits_one_page)
    while len(json.dumps(state)) > _MAX_TAG:
        state["groupsExpanded"].popitem()
    return {"mlflow.experimentKind": "custom_model_development", VIEW_TAG: json.dumps(state)}


def page(experiment: str, shared: bool = False) -> str:
    """Below the server's address. A server that `halrp ui` did not start knows the view only as a `shared` one."""
    address = f"#/experiments/{experiment}/runs?workflowType=machine_learning&compareRunsMode=CHART"
    return f"{address}&viewStateShareKey={VIEW}" if shared else address


def defaults_script(views: Mapping[str, str]) -> str:
    """Fills the browser's local storage, the only place where the interface keeps a view through a reload.

    `views` has the value of `VIEW_TAG` by experiment id.
    """
    entries: list[tuple[str, Any, str]] = [
        ("mlflow.workflowType_v1", "machine_learning", "1"),  # else a run opens on the pages for language models
        ("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", True, "1"),  # its chat panel would take a quarter of the page
        ("runs_page.page_size_v0", LARGEST_PAGE, "1"),
    ]
    for experiment, text in views.items():
        state = json.loads(text)
        key = f'MLflowLocalStorage-1.1-ExperimentPage-["{experiment}"]-ReactComponentState'
        entries.append((key, state, digest(state | {"groupsExpanded": None})))
    return _SET_DEFAULTS % json.dumps(entries)
