"""Where a checkpoint's files are. Nothing here imports torch or transformers."""

import json
import re
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from halrp.errors import InputError
from halrp.garbage import collected_after

_PREFIXES = ("hf:", "timm:")
_WEIGHTS = "model.safetensors"
_SHARDS = "model.safetensors.index.json"


@collected_after()
def needed(module: str, extra: str) -> Any:
    """An optional library."""
    try:
        return import_module(module)
    except (ImportError, RuntimeError) as error:  # torchvision raises the second beside a torch that is not its own
        raise InputError(f"This needs {module} ({error}). Install halrp with its extra: '.[{extra}]'.") from error


@dataclass(frozen=True)
class Source:
    """A `folder` of the user's, or a `repository` of the Hub at a `revision`."""

    name: str
    folder: Path | None = None
    repository: str = ""
    revision: str | None = None

    def file(self, file: str) -> Path | None:
        """Downloaded if need be. None if the checkpoint has no such file."""
        if self.folder is None:
            return self._download(file)
        return self.folder / file if (self.folder / file).is_file() else None

    def json(self, file: str) -> dict[str, Any] | None:
        path = self.file(file)
        if path is None:
            return None
        try:
            return dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise InputError(f"{self.name}: its {file} is damaged: {error}") from error

    def weights(self) -> list[Path]:
        """Its safetensors files, which lie beside its config.json."""
        whole = self.file(_WEIGHTS)
        if whole is not None:
            return [whole]
        names = sorted(set((self.json(_SHARDS) or {}).get("weight_map", {}).values()))
        if not names or not all(re.fullmatch(r"[\w.-]+\.safetensors", name) for name in names):
            raise InputError(f"{self.name} has no {_WEIGHTS}. Pickled weights can run code, so they are never read.")
        shards = [path for path in map(self.file, names) if path is not None]
        if len(shards) < len(names):
            raise InputError(f"{self.name} has only {len(shards)} of the {len(names)} files that {_SHARDS} lists.")
        return shards

    def _download(self, file: str) -> Path | None:
        hub = needed("huggingface_hub", "timm" if self.name.startswith("timm:") else "pretrained")
        errors = import_module("huggingface_hub.errors")
        try:
            if _is_commit(self.revision):  # its files never change, so the cache has the last word
                known = hub.try_to_load_from_cache(self.repository, file, revision=self.revision)
                if known is not None:
                    return Path(known) if isinstance(known, str) else None
            return Path(hub.hf_hub_download(self.repository, file, revision=self.revision))
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.HFValidationError as error:
            raise InputError(f"{self.name} is neither a folder nor a name like hf:facebook/dinov2-small.") from error
        except errors.RevisionNotFoundError as error:
            raise InputError(f"{self.name}: {self.repository} has no revision {self.revision!r}.") from error
        except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
            raise InputError(f"{self.name}: {self._explain(file, error)}") from error

    def _explain(self, file: str, error: Exception) -> str:
        answer = getattr(error, "response", getattr(error.__cause__, "response", None))
        if getattr(answer, "status_code", None) in (401, 403, 404):
            return (
                f"there is no such folder, and the Hub has no model {self.repository!r} that you may read. "
                "Check the name. A private or gated model needs `hf auth login`."
            )
        return (
            f"its {file} is not in the cache, and the Hub cannot be reached. "
            "Check the network and HF_HUB_OFFLINE, or name a folder that holds the checkpoint."
        )


def _is_commit(revision: str | None) -> bool:
    return re.fullmatch("[0-9a-f]{40}", revision or "") is not None


def is_checkpoint(name: object) -> bool:
    return isinstance(name, str) and name.strip().startswith(_PREFIXES)


def is_on_hub(name: object) -> bool:
    """Whether a `pinned` name is one that any machine can load again, as a folder's is not."""
    return is_checkpoint(name) and re.fullmatch(r"\w+:\w[\w./-]*@[0-9a-f]{40}", str(name)) is not None


def pinned(name: str) -> str:
    """`hf:NAME@commit` or `timm:NAME@commit`. A folder gets its absolute path."""
    return locate(name).name


def folder_of(name: str) -> Path:
    """Where the files are that building it reads. Those of the Hub are downloaded if need be."""
    return locate(name).weights()[0].parent


def locate(name: str) -> Source:
    library, _, place = (part.strip() for part in name.partition(":"))
    folder = Path(place).expanduser()
    if place and folder.is_dir():
        if not (folder / "config.json").is_file():
            raise InputError(f"{name}: the folder has no config.json. Write it with the model's `save_pretrained`.")
        return Source(f"{library}:{folder.resolve()}", folder.resolve())
    if place.startswith(("/", ".", "~")) or folder.is_file():
        raise InputError(f"{name}: there is no such folder.")
    return _on_hub(library, place)


@cache  # so that a process sees one revision, whatever is pushed meanwhile
def _on_hub(library: str, place: str) -> Source:
    model, _, revision = place.partition("@")
    repository = _timm_repository(model) if library == "timm" else model
    config = Source(f"{library}:{place}", None, repository, revision or None).file("config.json")
    if config is None:
        raise InputError(f"{library}:{place}: the Hub has no such model with a config.json. Check the name.")
    commit = config.parent.name
    model = repository.removeprefix("timm/") if library == "timm" else model
    return Source(f"{library}:{model}@{commit}", None, repository, commit)


def _timm_repository(model: str) -> str:
    if "/" in model:
        return model
    if "." in model:
        return f"timm/{model}"
    defaults = needed("timm", "timm").models.get_pretrained_cfg(model)
    if defaults is None or not defaults.hf_hub_id:
        raise InputError(f"timm:{model}: timm has no pretrained model of that name. One is timm:resnet18.a1_in1k.")
    return defaults.hf_hub_id
