"""What the DVC stages hand to each other."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.store.trials import Store

if TYPE_CHECKING:
    from pipeline.data.tasks import Prepared
    from pipeline.plan import Plan

FOLDER = Path(".work/stages")
DATA, STREAMS, TRIALS = FOLDER / "data.json", FOLDER / "streams.safetensors", FOLDER / "trials.json"
RESULTS = "results"


def _link(folder: Path, targets: Mapping[Path, Path]) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    (folder / ".keep").write_text("DVC warns about an empty folder.\n")
    for name, target in targets.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(target.absolute())


def link_code(user_files: Mapping[Path, Path]) -> None:
    """dvc.yaml cannot list paths that params.yaml may or may not name. It lists links to them."""
    _link(FOLDER / "code", user_files)


def write_data(prepared: "Prepared") -> None:
    inputs = [path for source in prepared.sources.values() for path in source.inputs]
    link = FOLDER / "inputs"
    if link.is_symlink():
        link.unlink()
    _link(link, {Path(f"{index}-{path.name}"): path for index, path in enumerate(inputs) if path.is_file()})
    if folders := [path for path in inputs if path.is_dir()]:  # DVC follows a link to a folder only at the top
        shutil.rmtree(link)
        link.symlink_to(folders[0].absolute())
    digests = {name: source.digest for name, source in prepared.sources.items()}
    DATA.write_text(json.dumps({"sources": digests, "tasks": [asdict(task) for task in prepared.tasks]}))


def write_trials(plan: "Plan", store: Store) -> None:
    TRIALS.write_text(json.dumps({"store": store.files.location, "plan": plan.to_json()}))


def read_trials() -> "tuple[Plan, Store]":
    from pipeline.plan import Plan

    content = json.loads(TRIALS.read_bytes())
    return Plan.from_json(content["plan"]), Store(content["store"])


def forget_lost_trials() -> None:
    """DVC cannot see into the store. If that has lost a trial, remove `train`'s output, so that it runs again."""
    try:
        content = json.loads(TRIALS.read_bytes())
    except (FileNotFoundError, ValueError):
        return
    keys = {trial["key"] for trial in content["plan"]["trials"]}
    if Store(content["store"]).finished(keys) != keys:
        TRIALS.unlink()


if __name__ == "__main__":
    forget_lost_trials()
