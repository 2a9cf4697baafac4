"""What the store holds of a trial: a record of each step, and the result that they end in."""

from dataclasses import dataclass, field
from typing import Any

from pipeline.digests.content import digest
from pipeline.store.records import Record

# A set of tensors as {tensor name: file digest}. The entry "" is the file that bundles the small ones.
Reference = dict[str, str]


@dataclass(frozen=True, kw_only=True)
class Step:
    """One task of a trial: what was measured while it was learned, and afterwards."""

    task: int
    accuracy: list[Any]  # in per cent, of each task so far in learning order; None while tuning
    val_accuracy: list[float | None]  # None for a task without validation data
    task_accuracy: list[Any] | None = None  # with the task given, where `accuracy` is without it
    ranks: dict[str, list[int]] = field(default_factory=dict)  # by layer: [rank, full rank]
    history: list[tuple[str, list[float]]] = field(default_factory=list)  # (phase, the mean loss of each epoch)
    scalars: list[tuple[str, float | None]] = field(default_factory=list)  # a method's own; None if not finite

    seconds: float
    train_seconds: float
    updates: int
    peak_memory_bytes: int
    peak_gpu_bytes: int | None = None
    total_gpu_bytes: int | None = None

    parameters: int
    stored_bytes: int
    learning_parameters: int
    learning_bytes: int
    increment: float

    device: str
    device_name: str
    host: str
    gpu: str | None = None
    gpu_share: float = 0.0
    threads: int
    nondeterministic_kernels: list[str] | None = None  # that it met; None in a record of an earlier release
    torch: str
    time: float  # when it ended

    @property
    def losses(self) -> list[float]:
        """The mean of each epoch, over all phases."""
        return [loss for _, losses in self.history for loss in losses]

    def to_json(self) -> Record:
        return dict(vars(self))

    @staticmethod
    def from_json(record: Record) -> "Step":
        values = dict(record)
        if "losses" in values:  # format 1 did not tell phases apart
            values["history"] = [("", values.pop("losses"))]
        for name in ("history", "scalars"):
            values[name] = [tuple(pair) for pair in values.get(name, ())]
        return Step(**values)


@dataclass(frozen=True)
class Reuse:
    """Where a result comes from that `--reuse` kept through a change of code."""

    key: str  # of the trial that was trained
    code: str  # digest of the code and model that trained it
    changes: list[str]  # the files that differ since, and other causes
    settings: dict[str, Any]  # those that it ran with, where they are not its plan's

    def __str__(self) -> str:
        settings = [f"it ran with {name}={value}" for name, value in self.settings.items()]
        return "; ".join([f"trial {self.key[:8]}, from before changes to {', '.join(self.changes)}", *settings])


@dataclass(frozen=True)
class Result:
    """A finished trial. Its definition is there for those who read the file; the plan has it too."""

    key: str
    labels: Record
    setup: Record
    network: Record
    tasks: dict[str, Record]
    steps: list[Step]
    model: dict[str, Reference] | None  # by part of the method's state; None if it was not kept
    scoring: str = ""  # digest of the code that its accuracies stand for
    reused: Reuse | None = None

    @property
    def stamp(self) -> str:
        """Tells apart results that have stood under one key, as after a trial was removed and trained again."""
        figures = [(step.time, step.accuracy, step.val_accuracy, step.task_accuracy) for step in self.steps]
        return digest(figures, self.reused and str(self.reused))

    def model_files(self) -> set[str]:
        return {name for reference in (self.model or {}).values() for name in reference.values()}

    def to_json(self) -> Record:
        steps = [step.to_json() for step in self.steps]
        return vars(self) | {"steps": steps, "reused": self.reused and vars(self.reused)}

    @staticmethod
    def from_json(record: Record) -> "Result":
        steps = [Step.from_json(step) for step in record["steps"]]
        reused = Reuse(**record["reused"]) if record.get("reused") else None
        values: Record = record | {"steps": steps, "reused": reused}
        return Result(**values)
