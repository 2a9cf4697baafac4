"""What the DVC stages hand to each other. `python -m pipeline.stage_files` runs before `dvc repro`."""

import json
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.digests.content import digest, digest_bytes
from pipeline.plan import Plan
from pipeline.store.trials import Store

if TYPE_CHECKING:
    from pipeline.data.tasks import Prepared

FOLDER = Path(".work/stages")
DATA = FOLDER / "data.json"
STREAMS = FOLDER / "streams.safetensors"
TRIALS = FOLDER / "trials.json"
# dvc.yaml cannot list paths that params.yaml may or may not name. It lists these links to them.
CODE = FOLDER / "code"
MODEL = FOLDER / "model"
INPUTS = FOLDER / "inputs"


def link(folder: Path, targets: Mapping[Path, Path]) -> None:
    if folder.is_symlink():
        folder.unlink()
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    (folder / ".keep").write_text("DVC warns about an empty folder.\n")
    for name, target in targets.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(target.absolute())


def _link_inputs(inputs: list[Path]) -> None:
    link(INPUTS, {Path(f"{index}-{path.name}"): path for index, path in enumerate(inputs) if path.is_file()})
    folders = [path for path in inputs if path.is_dir()]
    if folders:  # DVC follows a link to a folder only at the top
        shutil.rmtree(INPUTS)
        INPUTS.symlink_to(folders[0].absolute())


def _model_digest() -> str:
    """Of the files in which the model states its inputs."""
    described = sorted(path for path in MODEL.rglob("*") if path.suffix in (".py", ".json") and path.is_file())
    return digest([digest_bytes(path.read_bytes()) for path in described])


def write_data(prepared: Prepared) -> None:
    _link_inputs([path for source in prepared.sources.values() for path in source.inputs])
    content = {
        "sources": {name: source.digest for name, source in prepared.sources.items()},
        "tasks": [asdict(task) for task in prepared.tasks],
        "model": _model_digest(),
    }
    DATA.write_text(json.dumps(content))


def _results_digest(store: Store, keys: Iterable[str]) -> str:
    """It changes when a trial is removed, trained again or loses its model."""
    present = store.tensor_files()
    return digest([result and [result.stamp, result.model_files() <= present] for result in store.results(keys)])


def write_trials(plan: Plan, store: Store) -> None:
    results = _results_digest(store, [trial.key for trial in plan.trials])
    TRIALS.write_text(json.dumps({"store": store.files.location, "plan": plan.to_json(), "results": results}))


def read_trials() -> tuple[Plan, Store]:
    content = json.loads(TRIALS.read_bytes())
    return Plan.from_json(content["plan"]), Store(content["store"])


def _read(path: Path) -> dict[str, Any] | None:
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError, ValueError:
        return None


def _has_broken_links() -> bool:
    links = [INPUTS, *CODE.rglob("*"), *MODEL.rglob("*")]
    if not INPUTS.is_symlink():
        links += INPUTS.glob("*")
    return not (CODE.exists() and MODEL.exists() and all(path.exists() for path in links))


def forget_outdated() -> None:
    """Remove the output of a stage whose inputs have changed where DVC cannot see them, so that it runs again.

    Those are the store, and the model's files, to which `prepare` itself makes the links.
    """
    data = _read(DATA)
    if data and (_has_broken_links() or data.get("model") != _model_digest()):
        DATA.unlink()
    trials = _read(TRIALS)
    if trials:
        keys = [trial["key"] for trial in trials["plan"]["trials"]]
        if trials.get("results") != _results_digest(Store(trials["store"]), keys):
            TRIALS.unlink()


if __name__ == "__main__":
    forget_outdated()
