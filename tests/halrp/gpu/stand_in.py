"""A stand-in for a GPU. Its tensors say that they are on `standin:0`, and compute on the CPU under CUDA's rules.

`install` changes torch for good, so it needs a process of its own. The stand-in draws from the CPU's generator, and has
no streams, graphs or kernels of its own: code under `device.type == "cuda"` does not run on it.
"""

from functools import partial

import torch
from torch import Tensor, nn
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

from tests.halrp.gpu import autocast, rules

NAME = "standin"
DEVICE = f"{NAME}:0"

_CPU = torch.device("cpu")
_libraries = []  # their kernels last as long as they do


class DeviceTensor(Tensor):
    """`host` has its values, in the same layout."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        tensor = Tensor._make_wrapper_subclass(
            cls,
            host.shape,
            strides=host.stride(),
            storage_offset=host.storage_offset(),
            dtype=host.dtype,
            device=DEVICE,
            storage_size=host.untyped_storage().nbytes(),
        )
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), options=None):
        return _run(operation, *arguments, **options or {})

    @property
    def data(self):
        return Tensor.data.__get__(self)

    @data.setter
    def data(self, value):
        Tensor.data.__set__(self, value)
        self.host = value.host

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise rules.Violation("numpy() of a device tensor")
        return self.detach().cpu().numpy()

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        return nn.Parameter(copy, self.requires_grad) if isinstance(self, nn.Parameter) else copy

    def __repr__(self):
        return f"DeviceTensor({self.host!r})"


def _mapped(function, value):
    """Over the tensors in an operation's arguments or result. It takes a fraction of `tree_map`'s time."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, list | tuple):
        return [_mapped(function, each) for each in value]
    return value


def _run(operation, *arguments, **options):
    given = {}  # by the `id` of what stands for each on the CPU

    def unwrapped(tensor):
        host = tensor.host if isinstance(tensor, DeviceTensor) else tensor
        given[id(host)] = tensor
        return host

    def wrapped(host):
        if not operation._schema.is_mutable or id(host) not in given:
            return DeviceTensor(host) if is_for_device else host
        tensor = given[id(host)]
        if tensor.shape != host.shape or tensor.stride() != host.stride():  # as after `out=` or `squeeze_`
            tensor.data = DeviceTensor(host)
        return tensor

    host_arguments = _mapped(unwrapped, arguments)
    host_options = {name: _mapped(unwrapped, value) for name, value in options.items()}
    rules.check(operation, arguments, options, given.values())
    is_for_device = options.get("device") is None or options["device"].type == NAME
    if is_for_device and "device" in options:
        host_options["device"] = _CPU
    result = _mapped(wrapped, operation(*host_arguments, **host_options))
    return tuple(result) if len(operation._schema.returns) > 1 else result


def _copy_from(source, target, non_blocking=False):
    """`torch.tensor(..., device=)` comes here, past `__torch_dispatch__`."""
    return _run(torch.ops.aten.copy_.default, target, source)


class _Backend(_DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16]


def install():
    _setup_privateuseone_for_python_backend(NAME, _Backend())
    torch.autograd.set_multithreading_enabled(False)
    kernels = torch.library.Library("aten", "IMPL")
    for operation in (torch.ops.aten.empty.memory_format, torch.ops.aten.empty_strided.default):
        kernels.impl(operation, partial(_run, operation), "PrivateUse1")
    kernels.impl("_copy_from", _copy_from, "PrivateUse1")
    _libraries.extend([kernels, *autocast.install(NAME)])
