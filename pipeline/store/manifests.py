"""The records of an unfinished trial: one for each step, which names only the tensors that the step changed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pipeline.digests.content import digest
from pipeline.store.files import Files
from pipeline.store.records import read_folder, write_record
from pipeline.store.results import Reference, Step

MANIFEST = r"step-\d+\.json"


@dataclass(frozen=True)
class Manifest:
    step: Step
    changes: Mapping[str, Mapping[str, str | None]]  # by part and tensor: its new file, or None if it is gone
    previous: str  # the `link` of the manifest before it, or the `first_link`

    @property
    def link(self) -> str:
        """Stands for the whole state after this step, so that steps of different attempts are never mixed."""
        return digest(self.previous, self.changes)


def first_link(scoring: str) -> str:
    """Steps that other code has scored are not built on."""
    return f"scored by {scoring}"


def changes_between(old: Mapping[str, Reference], new: Mapping[str, Reference]) -> dict[str, dict[str, str | None]]:
    changes: dict[str, dict[str, str | None]] = {}
    for part, reference in new.items():
        if reference != old.get(part):
            before = old.get(part, {})
            changes[part] = dict.fromkeys(before.keys() - reference.keys())
            changes[part] |= {name: file for name, file in reference.items() if file != before.get(name)}
    return changes


def state_after(manifests: list[Manifest]) -> dict[str, Reference]:
    state: dict[str, Reference] = {}
    for manifest in manifests:
        for part, changes in manifest.changes.items():
            merged = {**state.get(part, {}), **changes}
            state[part] = {name: file for name, file in merged.items() if file is not None}
    return state


def write_manifest(files: Files, folder: str, index: int, manifest: Manifest) -> None:
    write_record(files, f"{folder}/step-{index:05}.json", vars(manifest) | {"step": manifest.step.to_json()})


def read_manifests(files: Files, folder: str) -> Iterator[Manifest]:
    """From the first step on, for as long as each is whole and follows from the one before."""
    link = None
    for record in read_folder(files, folder, MANIFEST):
        previous = record.get("previous", "")
        follows = previous.startswith(first_link("")) if link is None else previous == link
        if not follows:
            return
        manifest = Manifest(Step.from_json(record["step"]), record["changes"], previous)
        link = manifest.link
        yield manifest


def read_steps(files: Files, folder: str) -> list[Step]:
    steps = [manifest.step for manifest in read_manifests(files, folder)]
    if steps:
        return steps
    # In format 1, each manifest held all steps so far.
    lists = [record.get("steps", []) for record in read_folder(files, folder, MANIFEST)]
    return [Step.from_json(step) for step in max(lists, key=len, default=[])]
