"""A trial's tensors in the store: its latest steps while it runs, and its model once it has finished."""

from collections.abc import Collection, Mapping

from halrp.errors import InputError
from halrp.network import Tensors
from pipeline.store.manifests import Manifest, changes_between, first_link, read_manifests, state_after, write_manifest
from pipeline.store.results import Reference, Result, Step
from pipeline.store.tensors import Packed, read_content, read_parts
from pipeline.store.trials import MODELS, Store, tensor_path

_KEPT_STEPS = 2


class Checkpoints:
    """Writes each step's new tensors, then its manifest, and keeps the tensors of the last two steps.

    The files of `base` are never written: a worker that resumes has them from the model.
    """

    def __init__(self, store: Store, key: str, scoring: str) -> None:
        self.files = store.files
        self.folder = store.work_folder(key)
        self._first_link = first_link(scoring)
        self.manifests = list(read_manifests(self.files, self.folder))
        if self.manifests and self.manifests[0].previous != self._first_link:
            self.manifests.clear()
        self.references: dict[str, Reference] = {}
        self._latest: set[str] = set()
        self._older: set[str] = set()

    def resume(self, base: Mapping[str, Tensors]) -> dict[str, Tensors] | None:
        """The state after the last step whose tensors are whole. The manifests of later steps are dropped."""
        for _ in range(min(_KEPT_STEPS, len(self.manifests))):
            references = state_after(self.manifests)
            parts = read_parts(self.files, [self.folder], references, base)
            if parts is not None:
                self.references = references
                self._latest = {name for reference in references.values() for name in reference.values()}
                return parts
            self.manifests.pop()
        self.manifests.clear()
        return None

    def save(self, step: Step, state: Packed, base: Collection[str]) -> None:
        current = set(state.contents).difference(base)
        state.write(self.files, self.folder, current - self._latest)
        link = self.manifests[-1].link if self.manifests else self._first_link
        manifest = Manifest(step, changes_between(self.references, state.references), link)
        write_manifest(self.files, self.folder, len(self.manifests), manifest)
        for name in self._older - self._latest - current:
            self.files.remove(tensor_path(self.folder, name))
        self.manifests.append(manifest)
        self.references = state.references
        self._older = self._latest
        self._latest = current


def _has_whole(store: Store, name: str, is_base: bool) -> bool:
    """Whether a kept model's file is there and undamaged. One of the base is read once for all of a worker's trials."""
    if is_base and name in store.checked_tensors:
        return store.files.size(tensor_path(MODELS, name)) is not None
    return read_content(store.files, MODELS, name) is not None


def keep_model(store: Store, state: Packed, base: Collection[str] = ()) -> None:
    """Write the files that the store lacks, or holds damaged."""
    missing = [name for name in state.contents if not _has_whole(store, name, name in base)]
    state.write(store.files, MODELS, missing, durable=True)
    store.checked_tensors.update(state.contents.keys() & base)


def load_model(store: Store, result: Result, base: Mapping[str, Tensors] | None = None) -> dict[str, Tensors]:
    """A finished trial's state, for `Method.restore`. The files in `base` are not read."""
    again = f"To train it again: `halrp store remove {result.key[:8]}`, and run its sweep"
    if result.model is None:
        raise InputError(f"Trial {result.key} was run without keeping its model. {again} with run.keep_models: all.")
    parts = read_parts(store.files, [MODELS], result.model, base)
    if parts is not None:
        return parts
    if not result.model_files() <= store.tensor_files():
        again = "Run its sweep again, which trains it anew"
    raise InputError(f"A file of trial {result.key}'s model is missing or damaged in {store.files.location}. {again}.")
