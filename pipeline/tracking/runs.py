"""One MLflow run: what it should hold, whether it can still be brought to that, and the calls that do so.

MLflow can neither change a parameter nor remove a metric. So a run's tags record digests of what it was given, and a
run that was given anything that no longer holds is replaced.
"""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.digests.content import digest
from pipeline.store.results import Step
from pipeline.tracking.artifacts import write_artifacts
from pipeline.tracking.points import Point, milliseconds, step_points

if TYPE_CHECKING:
    from mlflow import MlflowClient

LAYOUT = 2  # of a run's parameters and metrics. Runs of another are replaced
# The interface hides tags with this prefix.
OWNER = "mlflow.halrp.store"
_LABELS = "mlflow.halrp.labels"
_STEPS = "mlflow.halrp.steps"
_GROUPS = "mlflow.halrp.groups"
_ARTIFACTS = "mlflow.halrp.artifacts"
_OUR_TAGS = ("trial", "steps", "error", "reused", "group", "sweep", "sweeps")
_WHOLE_BATCH = 800  # metrics that fit in one request beside 100 parameters and 100 tags


def steps_digest(steps: list[Step]) -> str:
    return digest([(step.time, step.seconds, step.accuracy, step.val_accuracy, step.task_accuracy) for step in steps])


@dataclass(frozen=True)
class Progress:
    """A trial as the store has it. Its steps are large and seldom needed, so they are read on demand."""

    status: str
    count: int
    digest: str
    steps: Callable[[], list[Step]]
    tags: dict[str, str | None]
    model_store: str | None = None


@dataclass(frozen=True)
class Target:
    """What a run should hold."""

    key: str
    name: str
    params: dict[str, str]
    tags: dict[str, str | None]  # None for one that it must not have
    progress: Progress
    groups: dict[str, list[Point]]  # the figures of its finished groups, by their digest

    @property
    def labels(self) -> str:
        return digest(LAYOUT, self.name, self.params)


@dataclass
class Run:
    id: str
    status: str
    tags: dict[str, str]

    @staticmethod
    def of(run: Any) -> Run:
        return Run(run.info.run_id, run.info.status, dict(run.data.tags))

    @property
    def count(self) -> int:
        return int(self.tags.get("steps", 0))

    @property
    def groups(self) -> list[str]:
        return self.tags.get(_GROUPS, "").split()

    def users_tags(self) -> dict[str, str]:
        """With the description, which MLflow keeps as a tag."""
        return {
            name: value
            for name, value in self.tags.items()
            if name == "mlflow.note.content" or not (name in _OUR_TAGS or name.startswith("mlflow."))
        }

    def can_become(self, target: Target) -> bool:
        progress = target.progress
        if self.tags.get(_LABELS) != target.labels or not target.groups.keys() >= set(self.groups):
            return False
        if _ARTIFACTS in self.tags and progress.status != "FINISHED":
            return False
        if self.count == progress.count:
            return not self.count or self.tags.get(_STEPS) == progress.digest
        return not self.count or self.tags.get(_STEPS) == steps_digest(progress.steps()[: self.count])


def create(client: MlflowClient, experiment: str, target: Target, users_tags: dict[str, str]) -> Run:
    steps = target.progress.steps()
    start = int(1000 * (steps[0].time - steps[0].seconds)) if steps else None
    tags = users_tags | {"trial": target.key, _LABELS: target.labels, OWNER: str(target.tags[OWNER])}
    return Run.of(client.create_run(experiment, start, tags, target.name))


def _log(client: MlflowClient, run: Run, points: list[Point], params: dict[str, str], tags: dict[str, str]) -> None:
    from mlflow.entities import Metric, Param, RunTag

    metrics = [Metric(*point) for point in points]
    parameters = [Param(*item) for item in params.items()]
    if len(metrics) > _WHOLE_BATCH or len(parameters) > 100:  # it may arrive in part, so the tags have to wait
        client.log_batch(run.id, metrics, parameters)
        metrics = []
        parameters = []
    client.log_batch(run.id, metrics, parameters, [RunTag(*item) for item in tags.items()])
    run.tags |= tags


def _upload(client: MlflowClient, run: Run, target: Target) -> None:
    """Again when the store has moved, since the model points into it."""
    progress = target.progress
    version = digest(progress.model_store, target.tags[OWNER])
    if run.tags.get(_ARTIFACTS) == version:
        return
    with tempfile.TemporaryDirectory() as folder:
        write_artifacts(Path(folder), progress.steps(), target.key, progress.model_store)
        client.log_artifacts(run.id, folder)
    client.set_tag(run.id, _ARTIFACTS, version)
    run.tags[_ARTIFACTS] = version


def update(client: MlflowClient, run: Run, target: Target) -> None:
    """Every write can be repeated, so after any fault it is enough to call this again."""
    progress = target.progress
    wanted = target.tags | progress.tags
    wanted |= {"steps": str(progress.count), _STEPS: progress.digest, _GROUPS: " ".join(sorted(target.groups)) or None}
    if tags := {name: value for name, value in wanted.items() if value and run.tags.get(name) != value}:
        points = list(step_points(progress.steps(), run.count)) if progress.count > run.count else []
        for name in target.groups.keys() - run.groups:
            points += target.groups[name]
        _log(client, run, points, {} if "steps" in run.tags else target.params, tags)
    for name in [name for name in run.tags if name in wanted and not wanted[name]]:
        client.delete_tag(run.id, name)
        del run.tags[name]
    if run.status != progress.status:
        steps = progress.steps()
        client.set_terminated(run.id, progress.status, milliseconds(steps[-1]) if steps else None)
        run.status = progress.status
    if progress.status == "FINISHED":
        _upload(client, run, target)
