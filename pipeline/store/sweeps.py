"""The store's record of a sweep: its plan, and how and when it was run."""

import subprocess
from dataclasses import dataclass

from pipeline.plan import Plan
from pipeline.store.records import Record


@dataclass(frozen=True)
class Sweep:
    plan: Plan
    started: float  # when it first ran
    last_run: float
    settings: Record  # every key of its params file, resolved; format 1 has none
    commit: str | None  # of the folder that it first ran in

    @property
    def id(self) -> str:
        return self.plan.id

    @staticmethod
    def from_json(record: Record) -> "Sweep":
        return Sweep(
            plan=Plan.from_json(record["plan"]),
            started=record["started"],
            last_run=record.get("last_run") or record["started"],
            settings=record.get("settings", {}),
            commit=record.get("commit"),
        )


def current_commit() -> str | None:
    """Of the Git repository that the current folder is in, with `-dirty` if tracked files differ from it."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    try:
        lines = subprocess.run(command, capture_output=True, check=True, timeout=30).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):  # no Git, or no repository
        return None
    commit = lines[0].removeprefix(b"# branch.oid ").decode()
    if commit == "(initial)":
        return None
    is_clean = all(line.startswith(b"#") for line in lines)
    return commit[:12] if is_clean else f"{commit[:12]}-dirty"
