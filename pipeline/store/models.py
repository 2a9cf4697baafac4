"""A trial's tensors in the store: its latest steps while it runs, and its model once it has finished."""

from halrp.errors import InputError
from halrp.network import Tensors
from pipeline.store.records import write_record
from pipeline.store.tensors import Packed, read_content, read_parts, tensor_path
from pipeline.store.trials import MODELS, Record, Store


class Checkpoints:
    """Writes each step's new tensors, then its manifest, and keeps the last two steps."""

    def __init__(self, store: Store, key: str) -> None:
        self.store, self.key, self.folder = store, key, store.work_folder(key)
        self.older: set[str] = set()
        self.latest: set[str] = set()

    def resume(self) -> tuple[Record, dict[str, Tensors]] | None:
        for record in self.store.checkpoints(self.key):
            if (parts := read_parts(self.store.files, [self.folder], record["model"])) is not None:
                self.latest = {name for reference in record["model"].values() for name in reference.values()}
                return record, parts
        return None

    def save(self, steps: list[Record], state: Packed) -> None:
        files, current = self.store.files, set(state.contents)
        state.write(files, self.folder, current - self.latest)
        manifest = {"steps": steps, "model": state.references}
        write_record(files, self.store.checkpoint_path(self.key, len(steps) - 1), manifest)
        if len(steps) > 2:
            files.remove(self.store.checkpoint_path(self.key, len(steps) - 3))
        for name in self.older - self.latest - current:
            files.remove(tensor_path(self.folder, name))
        self.older, self.latest = self.latest, current


def keep_model(store: Store, state: Packed) -> None:
    """Write the files that the store lacks, or holds damaged."""
    missing = [name for name in state.contents if read_content(store.files, MODELS, name) is None]
    state.write(store.files, MODELS, missing, durable=True)


def load_model(store: Store, result: Record) -> dict[str, Tensors]:
    """A finished trial's state, for `Method.restore`."""
    if result["model"] is None:
        raise InputError(f"Trial {result['key']} was run without keeping its model: see run.keep_models.")
    if (parts := read_parts(store.files, [MODELS], result["model"])) is None:
        raise InputError(f"A file of trial {result['key']}'s model is missing or damaged in {store.files.location}.")
    return parts
