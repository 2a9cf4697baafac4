"""What CUDA refuses, where it makes the host wait and what it cannot repeat, as checks on one operation."""

import re
from contextlib import contextmanager

import torch

_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_FILLING = {"fill", "fill_", "masked_fill", "masked_fill_", "index_fill", "index_fill_"}
_COPYING = {"copy_", "_to_copy"}
# These read a value back, though no tag of theirs says so. Most check a solver's status.
_WAITING = {
    "equal",
    "is_nonzero",
    "_linalg_check_errors",
    "_linalg_eigh",
    "_linalg_svd",
    "linalg_eig",
    "linalg_lstsq",
    "linalg_pinv",
}
_READING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
# From the list in the documentation of `torch.use_deterministic_algorithms`. That also names `cumsum`, for which
# `ATen/native/cuda/ScanUtils.cuh` has a deterministic scan.
_NONDETERMINISTIC = re.compile(
    r"_?(adaptive_(avg|max)_pool.d|avg_pool3d|grid_sampler_.d|reflection_pad.d|upsample_(bicubic|linear|trilinear).d)"
    r"_backward|nll_loss2d_forward|put_?|histc"
)
_forbidden = set()
nondeterministic = set()  # the names of those that have run


class Violation(BaseException):
    """No `Exception`, so that code which tries an operation and falls back cannot hide it."""


@contextmanager
def training_step(is_first=False):
    """Within it the host must not wait for the device. A phase's first step may upload constants, to keep them."""
    _forbidden.update({"download"} if is_first else {"download", "upload"})
    try:
        yield
    finally:
        _forbidden.clear()


def _synchronise(direction, cause):
    if direction in _forbidden:
        raise Violation(f"host sync in a training step: {cause}")


def check(operation, arguments, options, tensors):
    """`tensors` are all that `operation` was given. One of them at least, or its result, is on the device."""
    name = operation.overloadpacket.__name__
    if any(isinstance(each, torch.Generator) for each in (*arguments, *options.values())):
        raise Violation(f"CPU generator in {name}")
    if name in _COPYING:
        _check_copy(name, arguments, options)
    elif name in _INDEXING:
        _check_indexing(name, *arguments)
    else:
        _check_devices(operation, name, arguments, tensors)
        if name in _WAITING or not _READING_TAGS.isdisjoint(operation.tags):
            _synchronise("download", name)
    if name.startswith(("_fused_adam", "_fused_sgd")):
        _check_layouts(name, arguments)
    if _NONDETERMINISTIC.fullmatch(name):
        nondeterministic.add(name)


def _check_copy(name, arguments, options):
    source = arguments[1] if name == "copy_" else arguments[0]
    target = arguments[0].device if name == "copy_" else options.get("device") or source.device
    if source.device.type != target.type:
        _synchronise("upload" if source.is_cpu else "download", f"a copy from {source.device} to {target}")


def _check_indexing(name, indexed, indices, values=None, *_):
    """Indices may come from the host, and so may a single value."""
    if indexed.is_cpu or (values is not None and values.is_cpu and values.dim()):
        raise Violation(f"device mismatch in {name}")
    for index in indices:
        if index is not None and index.is_cpu:
            _synchronise("upload", f"{name} by indices on the CPU")
        elif index is not None and index.dtype == torch.bool:
            _synchronise("download", f"{name} by a mask")


def _check_devices(operation, name, arguments, tensors):
    """An operation on single entries may read a CPU tensor without dimensions, as it would a number."""
    takes_numbers = torch.Tag.pointwise in operation.tags or name in _FILLING or name.startswith("_foreach")
    for tensor in tensors:
        is_written = operation._schema.is_mutable and tensor is arguments[0]
        if tensor.is_cpu and (tensor.dim() or is_written or not takes_numbers):
            raise Violation(f"device mismatch in {name}")


def _layout(tensor):
    strides = [stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size != 1]
    return tensor.dtype, tensor.shape, strides


def _check_layouts(name, arguments):
    """A fused kernel walks the memory of a parameter, its gradient and its moments side by side."""
    lists = [each for each in arguments[: 3 if "sgd" in name else 5] if each]
    for parameter, *others in zip(*lists, strict=True):
        is_dense = torch.ops.aten.is_non_overlapping_and_dense(parameter.host)
        if not is_dense or any(_layout(other) != _layout(parameter) for other in others):
            raise Violation(f"mixed layouts in {name}: {[_layout(each) for each in (parameter, *others)]}")
