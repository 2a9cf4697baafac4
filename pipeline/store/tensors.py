"""Tensors, stored once by content and hashed only when they change."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from halrp.network import Tensors
from pipeline.digests.content import digest, digest_arrays
from pipeline.store.files import Files
from pipeline.store.results import Reference
from pipeline.store.trials import tensor_path

OWN_FILE_BYTES = 1 << 17  # a tensor of this size gets a file to itself, so that any part of any trial can share it


def _bytes_of(tensor: Tensor) -> Tensor:
    return tensor.detach().contiguous().view(-1).view(torch.uint8)


def digest_tensors(tensors: Mapping[str, Tensor]) -> str:
    content = digest_arrays({name: _bytes_of(each.cpu()).numpy() for name, each in tensors.items() if each.numel()})
    return digest(content, {name: (str(tensor.dtype), tensor.shape) for name, tensor in tensors.items()})


def checksum(tensor: Tensor) -> int:
    """Many times quicker than a digest. It shows the writes that torch does not count, such as through `.data`."""
    if not tensor.numel():
        return 0
    values = _bytes_of(tensor)
    if values.storage_offset() % 8:
        values = values.clone()
    whole = len(values) - len(values) % 8
    total = int(values[:whole].view(torch.int64).sum()) if whole else 0
    return total + int.from_bytes(values[whole:].tolist()) if whole < len(values) else total


def _identity(tensor: Tensor) -> tuple[Any, ...]:
    """The same for all views of one piece of memory, until torch writes to it."""
    version = 0 if tensor.is_inference() else tensor._version
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride(), version


@dataclass
class Packed:
    """Named sets of tensors, cut into files."""

    references: dict[str, Reference] = field(default_factory=dict)  # by part
    contents: dict[str, Tensors] = field(default_factory=dict)  # by file

    def write(self, files: Files, folder: str, names: Iterable[str], durable: bool = False) -> None:
        for name in names:
            content = self.contents[name]
            copy = len(content) > 1  # safetensors refuses tensors that share memory
            on_host = {key: value.detach().to("cpu", copy=copy).contiguous() for key, value in content.items()}
            files.write(tensor_path(folder, name), safetensors.torch.save(on_host), durable)


class Packer:
    """Cuts tensors into files, and remembers the digests of those that stay as they are."""

    def __init__(self) -> None:
        self.base: dict[str, Tensors] = {}  # by digest: the files that any worker can make from the model alone
        self._base_identities: dict[Any, str] = {}
        self._base_checksums: dict[str, int] = {}
        # Each entry holds on to its tensors, so that no other tensor takes their place in memory.
        self._recent: dict[Any, tuple[str, list[int], Tensors]] = {}
        self._older: dict[Any, tuple[str, list[int], Tensors]] = {}

    def digest(self, content: Tensors, settled: bool = False) -> str:
        """Of one file. `settled` tensors are promised not to change, so torch's word for that is enough."""
        key = tuple((name, _identity(tensor)) for name, tensor in content.items())
        if key in self._base_identities:
            return self._base_identities[key]
        known = self._recent.get(key) or self._older.get(key)
        if not (known and settled):
            checksums = [checksum(tensor) for tensor in content.values()]
            if not known or known[1] != checksums:
                known = digest_tensors(content), checksums, content
        self._recent[key] = known
        return known[0]

    def add_base(self, tensors: Iterable[Tensor]) -> None:
        """Take these for read-only. `base_is_intact` says whether they were."""
        for tensor in tensors:
            if tensor.nbytes >= OWN_FILE_BYTES:
                content = {"tensor": tensor.detach()}
                name = self.digest(content, settled=True)
                key = (("tensor", _identity(tensor)),)
                if self.base.setdefault(name, content) is content:
                    self._base_identities[key] = name
                    self._base_checksums[name] = self._recent[key][1][0]

    def base_is_unwritten(self) -> bool:
        """As far as torch has counted, which costs no pass over the values."""
        return all(key[0][1] == _identity(self.base[name]["tensor"]) for key, name in self._base_identities.items())

    def base_is_intact(self) -> bool:
        return all(checksum(self.base[name]["tensor"]) == value for name, value in self._base_checksums.items())

    def pack(self, parts: Mapping[str, Tensors], settled: Collection[str] = ()) -> Packed:
        """`settled` names parts."""
        packed = Packed()
        for part, tensors in parts.items():
            files = {name: {"tensor": each} for name, each in tensors.items() if each.nbytes >= OWN_FILE_BYTES}
            if len(files) < len(tensors):
                files[""] = {name: tensors[name] for name in sorted(tensors) if name not in files}
            reference = {name: self.digest(content, part in settled) for name, content in files.items()}
            packed.references[part] = reference
            packed.contents |= {reference[name]: content for name, content in files.items()}
        return packed

    def pack_state(self, parts: Mapping[str, Tensors], settled: Collection[str] = ()) -> Packed:
        """`pack` all that is still needed, and let go of every other tensor."""
        self._older = self._recent
        self._recent = {}
        packed = self.pack(parts, settled)
        self._older = {}
        return packed


def read_content(files: Files, folder: str, name: str) -> Tensors | None:
    """None if the file is missing, or is not what its name says."""
    try:
        content = safetensors.torch.load(files.read(tensor_path(folder, name)) or b"")
    except SafetensorError:
        return None
    return content if digest_tensors(content) == name else None


def read_parts(
    files: Files,
    folders: Sequence[str],
    references: Mapping[str, Reference],
    at_hand: Mapping[str, Tensors] | None = None,
) -> dict[str, Tensors] | None:
    """The tensors that `references` name; None if one is lost.

    A file that is not `at_hand` comes from the first of `folders` to have it whole.
    """
    parts: dict[str, Tensors] = {}
    for part, reference in references.items():
        parts[part] = {}
        for tensor, name in reference.items():
            content = (at_hand or {}).get(name)
            for folder in folders:
                content = content or read_content(files, folder, name)
            if content is None:
                return None
            parts[part] |= {tensor: content["tensor"]} if tensor else content
    return parts
