"""`halrp export`: one task as a folder that works without halrp."""

import json
import tempfile
from functools import partial
from importlib.resources import files
from pathlib import Path

from halrp.learner import Learner
from halrp.storage.peft_adapter import FILES as ADAPTER_FILES
from pipeline.actions.models.choice import Choice, check_reads_images, chosen_task, open_learner
from pipeline.console import console
from pipeline.results.outputs import Output

_ABOUT = "task.json"
_NETWORKS = {"torch": "network.pt2", "onnx": "network.onnx"}  # peft writes a folder of its own files
_CARRIED = {"pixels.py": ("halrp.data", "pixels.py"), "predict.py": ("pipeline.actions.models", "standalone.py")}
_OPENINGS = {
    "pixels.py": b'"""From an image file to the pixels that a network is given.',
    "predict.py": b'"""Classify image files with an exported task:',
}
_FIRST_KEYS = {"task", "classes", "reading", "transform"}


def _earlier(folder: Path) -> list[str]:
    """The files of the export that the folder holds."""
    try:
        about = json.loads((folder / _ABOUT).read_bytes())
        if about.keys() == _FIRST_KEYS or about.keys() >= {*_FIRST_KEYS, "files"}:
            return [_ABOUT, *map(str, about.get("files", [_NETWORKS["torch"], *_CARRIED]))]
    except OSError, ValueError, AttributeError, TypeError:  # there is none, or it is the user's
        pass
    return []


def _recognise(earlier: list[str], name: str, data: bytes) -> bool:
    """The files of an export that has no record: it was copied, or written by release 0.1."""
    known = name in (*ADAPTER_FILES, *_NETWORKS.values(), *_CARRIED)
    return known and name in earlier and data.startswith(_OPENINGS.get(name, b""))


def _contents(learner: Learner, task: str, kind: str) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        learner.export(task, folder / _NETWORKS.get(kind, ""), format=kind)
        written = sorted(path for path in folder.rglob("*") if path.is_file())
        contents = {path.relative_to(folder).as_posix(): path.read_bytes() for path in written}
    if kind in _NETWORKS:
        contents |= {name: files(package).joinpath(file).read_bytes() for name, (package, file) in _CARRIED.items()}
    info = learner.tasks[task]
    about = {
        "task": info.alias or task,
        "classes": info.classes,
        "reading": info.reading,
        "transform": info.transform,
        "files": list(contents),
    }
    about = json.loads(contents.get(_ABOUT, b"{}")) | about  # an adapter comes with facts of its own
    return contents | {_ABOUT: json.dumps(about, indent=2).encode()}


def export(choice: Choice, task: str | None, kind: str, out: Path, force: bool) -> None:
    learner = open_learner(choice)
    task = chosen_task(learner, task)
    earlier = _earlier(out)
    folder = Output(out, force, partial(_recognise, earlier))
    if kind in _NETWORKS:
        check_reads_images(learner, task)
        folder.claim([_ABOUT, _NETWORKS[kind], *_CARRIED])
    else:
        folder.claim(ADAPTER_FILES)
    folder.write(_contents(learner, task, kind), outdated=earlier)
    if kind in _NETWORKS:
        console.print(f"Wrote {out}. To use it: python {out / 'predict.py'} IMAGE...")
    else:
        console.print(f"Wrote {out}, an adapter for peft.PeftModel.from_pretrained.")
