"""Tensors, stored once by content."""

from collections.abc import Iterable, Mapping, Sequence

import safetensors.torch
import torch
from safetensors import SafetensorError

from halrp.network import Tensors
from pipeline.digests.content import digest, digest_arrays
from pipeline.store.files import Files

OWN_FILE_BYTES = 1 << 17  # a tensor of this size gets a file to itself, so that any part of any trial can share it

# A set of tensors as {tensor name: file digest}. The entry "" is the file that bundles the small ones.
Reference = dict[str, str]


def digest_tensors(tensors: Mapping[str, torch.Tensor]) -> str:
    flat = {name: tensor.detach().cpu().contiguous().view(-1) for name, tensor in tensors.items()}
    content = digest_arrays({name: values.view(torch.uint8).numpy() for name, values in flat.items() if len(values)})
    return digest(content, {name: (str(tensor.dtype), tensor.shape) for name, tensor in tensors.items()})


class Packed:
    """Named sets of tensors, cut into files."""

    def __init__(self, parts: Mapping[str, Tensors]) -> None:
        self.contents: dict[str, Tensors] = {}
        self.references = {part: self._add(tensors) for part, tensors in parts.items()}

    def _add(self, tensors: Tensors) -> Reference:
        files = {name: {"tensor": tensor} for name, tensor in tensors.items() if tensor.nbytes >= OWN_FILE_BYTES}
        if small := {name: tensor for name, tensor in tensors.items() if name not in files}:
            files[""] = small
        reference = {name: digest_tensors(content) for name, content in files.items()}
        self.contents |= {reference[name]: content for name, content in files.items()}
        return reference

    def write(self, files: Files, folder: str, digests: Iterable[str], durable: bool = False) -> None:
        for name in digests:
            copies = {
                key: value.detach().to("cpu", copy=True).contiguous() for key, value in self.contents[name].items()
            }
            files.write(tensor_path(folder, name), safetensors.torch.save(copies), durable)


def tensor_path(folder: str, name: str) -> str:
    return f"{folder}/{name}.safetensors"


def read_content(files: Files, folder: str, name: str) -> Tensors | None:
    """None if the file is missing, or is not what its name says."""
    try:
        content = safetensors.torch.load(files.read(tensor_path(folder, name)) or b"")
    except SafetensorError:
        return None
    return content if digest_tensors(content) == name else None


def read_parts(files: Files, folders: Sequence[str], references: Mapping[str, Reference]) -> dict[str, Tensors] | None:
    """The tensors that `references` name, from the first of `folders` to have each file whole; None if one is lost."""
    parts: dict[str, Tensors] = {}
    for part, reference in references.items():
        parts[part] = {}
        for tensor, name in reference.items():
            content = next(filter(None, (read_content(files, folder, name) for folder in folders)), None)
            if content is None:
                return None
            parts[part] |= {tensor: content["tensor"]} if tensor else content
    return parts
