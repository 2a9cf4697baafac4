"""Copy a user's module so that the copy computes with its own tensors alone."""

import copy
from collections.abc import Callable, Mapping
from types import CellType, FunctionType, MethodType
from typing import Any

from torch import Tensor, nn

from halrp.errors import InputError

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def wrapped_by(module: nn.Module) -> str | None:
    """The name of the module inside a wrapper that changes only how it is run: `DataParallel` or `torch.compile`."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return "module"
    return "_orig_mod" if "_orig_mod" in module._modules else None


def unwrapped(module: nn.Module) -> nn.Module:
    while name := wrapped_by(module):
        module = module.get_submodule(name)
    return module


def copy_module(module: nn.Module, replacements: Mapping[int, Tensor] | None = None) -> nn.Module:
    """A deep copy without wrappers, whose closures and hooks refer to the copy.

    `replacements` gives, by a tensor's `id`, what the copy has in its place.
    """
    module = unwrapped(module)
    memo: dict[int, Any] = dict(replacements or {})
    parts = list(module.modules())
    for part in parts:
        for value in (*vars(part).values(), *part._buffers.values()):
            if isinstance(value, Tensor) and not value.is_leaf:  # `deepcopy` refuses these
                memo.setdefault(id(value), value.detach().clone())
    try:
        for part in reversed(parts):
            if wrapped_by(part):
                memo[id(part)] = copy.deepcopy(unwrapped(part), memo)
        duplicate = copy.deepcopy(module, memo)
    except (TypeError, RuntimeError, copy.Error) as error:
        raise InputError(f"The model cannot be copied, and each task needs a copy: {error}") from error
    for part in duplicate.modules():
        for holder in (vars(part), *(vars(part).get(name, {}) for name in _HOOKS)):
            for key, value in holder.items():
                if isinstance(value, FunctionType | MethodType):
                    holder[key] = _redirected(value, memo, ())
    return duplicate


def _redirected(value: Any, memo: dict[int, Any], within: tuple[Callable[..., Any], ...]) -> Any:
    """`value` as it is for the copy. `deepcopy` leaves functions alone, so they would go on using the original."""
    if id(value) in memo:
        return memo[id(value)]
    if isinstance(value, MethodType):
        function = _redirected(value.__func__, memo, within)
        owner = memo.get(id(value.__self__), value.__self__)
        return value if function is value.__func__ and owner is value.__self__ else MethodType(function, owner)
    if not isinstance(value, FunctionType) or value in within:
        return value
    within = (*within, value)
    if hasattr(value, "_torchdynamo_orig_callable"):
        return _redirected(value._torchdynamo_orig_callable, memo, within)
    try:
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
    except ValueError:  # a name that is not bound yet
        return value
    before = [*captured, *(value.__defaults__ or ())]
    after = [_redirected(each, memo, within) for each in before]
    if all(new is old for new, old in zip(after, before, strict=True)):
        return value
    closure = tuple(CellType(each) for each in after[: len(captured)])
    function = FunctionType(value.__code__, value.__globals__, value.__name__, tuple(after[len(captured) :]), closure)
    function.__kwdefaults__ = value.__kwdefaults__
    return function
