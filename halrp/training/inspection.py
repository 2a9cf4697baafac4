"""Run a body on made-up inputs, to learn its traits and to see whether its tensors alone decide what it computes."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from halrp.errors import InputError
from halrp.network import Network, Traits
from halrp.training.copying import copy_module

_FAULTS_OF_THE_MACHINE = ("out of memory", "CUBLAS_STATUS_", "CUDNN_STATUS_ALLOC", "can't allocate memory")


@dataclass(frozen=True)
class Findings:
    traits: Traits
    n_features: int
    loose: tuple[str, ...]  # tensors that it computes with, and that are not in its `state_dict`
    problem: str  # why a trained network would not be the one that is stored, if so


def tensors_in(values: Any) -> Iterator[Tensor]:
    if isinstance(values, Tensor):
        yield values
    elif isinstance(values, list | tuple | dict):
        for value in values.values() if isinstance(values, dict) else values:
            yield from tensors_in(value)


class _OwnTensorsOnly(TorchFunctionMode):
    """Stops a forward pass before it uses a parameter, or changes a tensor, that the module does not hold."""

    def __init__(self, module: nn.Module, inputs: Tensor) -> None:
        super().__init__()
        held = [inputs, *module.parameters(), *_held(module).values()]
        self.known = {id(tensor): tensor for tensor in held}
        self.read: set[int] = set()

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        for tensor in tensors_in([args, kwargs]):
            self.read.add(id(tensor))
            is_written = name.endswith("_") and not name.endswith("__") and bool(args) and tensor is args[0]
            if id(tensor) not in self.known and (isinstance(tensor, nn.Parameter) or is_written):
                raise InputError(
                    f"The model's forward uses a tensor of shape {tuple(tensor.shape)} that is not part of the model, "
                    "so it could be neither trained nor saved. Keep layers in an nn.ModuleList and not in a list, "
                    "and reach them through `self` and not through a global name."
                )
        result = func(*args, **(kwargs or {}))
        self.known.update((id(tensor), tensor) for tensor in tensors_in(result))
        return result


def _held(module: nn.Module) -> dict[str, Tensor]:
    """Its buffers, and the tensors that are plain attributes."""
    found: dict[str, Tensor] = {}
    for prefix, part in module.named_modules():
        for name, value in (*vars(part).items(), *part._buffers.items()):
            if isinstance(value, Tensor):
                found[f"{prefix}.{name}".removeprefix(".")] = value
    return found


def _changed_by(module: nn.Module, run: Callable[[], Tensor]) -> tuple[Tensor, set[str]]:
    """What `run` gives, and the names of the held tensors that it altered or replaced."""
    before = _held(module)
    values = {name: tensor.detach().clone() for name, tensor in before.items()}
    versions = {name: tensor._version for name, tensor in before.items()}  # a write may leave the value as it was
    output = run()
    changed = set()
    for name, tensor in _held(module).items():
        if tensor is not before.get(name) or tensor._version != versions[name] or not _equal(tensor, values[name]):
            changed.add(name)
    return output, changed


def _equal(first: Tensor, second: Tensor) -> bool:
    return first.is_sparse or bool(((first == second) | (first != first)).all())


def _close(first: Tensor, second: Tensor) -> bool:
    return torch.allclose(first, second, rtol=1e-4, atol=1e-5, equal_nan=True)


def _frozen_modules(body: nn.Module, pretrained: bool) -> tuple[str, ...]:
    """Those with buffers whose nearest parameters are all frozen: their own, else those of a module around them.

    A pretrained body's norm layers all keep their statistics. Those of a small batch would spoil its features.
    """
    found = []
    modules = dict(body.named_modules())
    for name, module in modules.items():
        if next(module.buffers(recurse=False), None) is None:
            continue
        if pretrained and isinstance(module, nn.modules.batchnorm._NormBase):
            found.append(name)
            continue
        around = name
        while not (parameters := list(modules[around].parameters())) and around:
            around = around.rpartition(".")[0]
        if parameters and not any(parameter.requires_grad for parameter in parameters):
            found.append(name)
    return tuple(found)


def _has_reentrant_checkpoint(output: Tensor) -> bool:
    waiting = [output.grad_fn]
    seen = set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [source for source, _ in node.next_functions]
    return any(node.name() == "CheckpointFunctionBackward" for node in seen)


def _scratch(body: nn.Module, traits: Traits) -> Network:
    """A network that only reads the body's parameters, and has buffers and attributes of its own."""
    duplicate = copy_module(body, {id(parameter): parameter for parameter in body.parameters()})
    return Network(duplicate, nn.Identity(), traits).eval()


def _layout(body: nn.Module, inputs: Tensor) -> torch.memory_format:
    """Channels last is much faster, but a model that calls `view` on its feature maps cannot take it."""
    for layout in (torch.channels_last, torch.contiguous_format):
        network = _scratch(body, Traits(layout))
        batch = inputs.clone()
        try:
            with torch.no_grad(), _OwnTensorsOnly(network.body, batch):
                network(batch)
        except (InputError, torch.OutOfMemoryError, torch.AcceleratorError):
            raise
        except (RuntimeError, AssertionError, ValueError, IndexError, TypeError) as error:
            if any(sign in str(error) for sign in _FAULTS_OF_THE_MACHINE):
                raise
            failure = str(error)
        else:
            return layout
    raise InputError(f"The model cannot take float32 inputs of shape {tuple(inputs.shape[1:])}: {failure}")


def _read_in_a_pass(body: nn.Module, traits: Traits, inputs: Tensor) -> set[str]:
    """The held tensors that a pass computes with, in either mode."""
    network = _scratch(body, traits)
    held = _held(network.body)
    batch = inputs.clone()
    with torch.no_grad(), _OwnTensorsOnly(network.body, batch) as watch:
        network.eval()(batch)
        network.train()(batch)
    return {name for name, tensor in held.items() if id(tensor) in watch.read}


def inspect_body(body: nn.Module, inputs: Tensor, pretrained: bool) -> Findings:
    """`inputs` is a small batch. `body` gets the tensors that it makes in its first pass, and no other change."""
    with warnings.catch_warnings(action="ignore"):  # training will repeat those that matter
        traits = Traits(_layout(body, inputs), frozen=_frozen_modules(body, pretrained))
        with torch.no_grad():
            first = Network(body, nn.Identity(), traits).eval()(inputs.clone())
            network = _scratch(body, traits)
            # On a batch of another size, since what a model keeps for one size is no constant.
            _, derived = _changed_by(network.body, lambda: network(torch.cat([inputs, inputs[:1]])))
            second = network(inputs.clone())
        with torch.enable_grad():
            batch = inputs.clone().requires_grad_().clone()
            output, moving = _changed_by(network.train().body, lambda: network(batch))

        held = _held(body)
        stored = body.state_dict().keys()
        loose = tuple(name for name in held if name not in stored and name not in derived)
        if loose:
            read = _read_in_a_pass(body, traits, inputs)
            loose = tuple(name for name in loose if name in read)
        constants = frozenset(held.keys() - moving - _statistics(body, traits.frozen))
        traits = replace(traits, constants=constants, reentrant=_has_reentrant_checkpoint(output))
        problem = _problem(body, network.eval(), inputs, [*stored, *loose]) if _close(first, second) else _UNREPEATABLE
    return Findings(traits, first.shape[1], loose, problem)


def _statistics(body: nn.Module, frozen: tuple[str, ...]) -> set[str]:
    """Those of norm layers that are not frozen. They count as moving even if one pass left them alone."""
    found = set()
    for prefix, module in body.named_modules():
        if isinstance(module, nn.modules.batchnorm._NormBase) and prefix not in frozen:
            found |= {name for name, _ in module.named_buffers(prefix)}
    return found


_UNREPEATABLE = (
    "The model gives another result each time in evaluation mode, so no score of it would hold. "
    "If it calls F.dropout or adds noise, do that only while `self.training`."
)


@torch.no_grad()
def _problem(body: nn.Module, trained: Network, inputs: Tensor, stored: list[str]) -> str:
    """`trained` has had a pass in training mode. A new network with its `stored` tensors must compute the same."""
    if any(isinstance(module, torch.jit.ScriptModule) for module in body.modules()):
        return "The layers of a TorchScript module cannot be adapted. Give the module that it was made from."
    restored = _scratch(body, trained.traits)
    targets = _held(restored.body)
    for name, tensor in _held(trained.body).items():
        if name in stored and name in targets:
            if tensor.shape != targets[name].shape:
                return f"The model's {name} changes its shape in training, so it cannot be stored."
            targets[name].copy_(tensor)
    if _close(restored(inputs.clone()), trained(inputs.clone())):
        return ""
    return (
        "Training changes something in the model that is neither a parameter nor a buffer, such as a counter, "
        "and its result depends on that. A saved model would lose it: keep it with `register_buffer`."
    )
