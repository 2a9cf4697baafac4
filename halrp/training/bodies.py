"""Turn what a user's code builds into bodies that can be trained and stored: plain, float32 and self-contained."""

import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from halrp.errors import InputError
from halrp.kernels.convolution import use_routes
from halrp.kernels.pointwise import use_pointwise
from halrp.kernels.products import use_onednn
from halrp.network import Network, check_fit
from halrp.training.capture import has_plain_layers
from halrp.training.copying import copy_module
from halrp.training.hardware import is_out_of_memory
from halrp.training.inspection import inspect_body, tensors_in

_PROBE_EXAMPLES = 2


def probe_inputs(shape: tuple[int, ...]) -> Tensor:
    """A batch of values from 0 to 1, the same in every release."""
    return torch.from_numpy(np.random.RandomState(0).rand(_PROBE_EXAMPLES, *shape).astype(np.float32))


@contextmanager
def _other_generators_follow_torch() -> Iterator[None]:
    """A model may draw its initial values from numpy or `random`."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    random.seed(torch.initial_seed())
    np.random.seed(torch.initial_seed() % 2**32)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _use_fast_layers(body: nn.Module) -> None:
    use_routes(body, is_replayable=has_plain_layers(body))
    use_pointwise(body)
    use_onednn(body)


def use_stock_layers(module: nn.Module) -> None:
    """Give back their own classes to the layers that were made faster."""
    for layer in module.modules():
        kind = type(layer)
        if kind.__module__.startswith("halrp.kernels.") and kind.__base__ in (nn.Conv2d, nn.Linear):
            layer.__class__ = kind.__base__


class Bodies:
    """The `template`, which is never trained, and further bodies like it. What `build` returns is left as it is."""

    def __init__(
        self, build: Callable[[], nn.Module], shape: tuple[int, ...], device: torch.device, pretrained: bool
    ) -> None:
        self.build: Callable[[], nn.Module] | None = build
        self.device = device
        self._inputs = probe_inputs(shape).to("cpu" if device.type == "meta" else device)
        body = self._built(build)
        self.findings = inspect_body(body, self._inputs, pretrained)
        self.template = self._completed(body)

    def _built(self, build: Callable[[], nn.Module]) -> nn.Module:
        with _other_generators_follow_torch():
            built = build()
        if not isinstance(built, nn.Module):
            raise InputError(f"The model must be a torch.nn.Module, not {type(built).__name__}.")
        body = copy_module(built).to(self._inputs.device).float()
        for part in body.modules():
            self._adopt_attributes(part)
        if any(map(nn.parameter.is_lazy, (*body.parameters(), *body.buffers()))):
            self._fill_lazy_layers(body)
        return body

    def _adopt_attributes(self, part: nn.Module) -> None:
        """`to` and `state_dict` miss plain attributes. A tensor in a list or a dict gets a name, as a buffer too."""
        for name, value in list(vars(part).items()):
            if name in ("_parameters", "_buffers"):
                continue
            for index, tensor in enumerate(tensors_in(value)):
                if isinstance(tensor, nn.Parameter):
                    continue
                tensor.data = tensor.to(self._inputs.device, torch.float32 if tensor.is_floating_point() else None)
                if tensor is not value and not hasattr(part, f"{name}_item{index}"):
                    part.register_buffer(f"{name}_item{index}", tensor, persistent=False)

    @torch.no_grad()
    def _fill_lazy_layers(self, body: nn.Module) -> None:
        try:
            body.eval()(self._inputs.clone())
        except RuntimeError as error:
            raise InputError(
                f"The model cannot take inputs of shape {tuple(self._inputs.shape[1:])}: {error}"
            ) from error
        for name, tensor in (*body.named_parameters(), *body.named_buffers()):
            if nn.parameter.is_lazy(tensor):
                raise InputError(f"The model's lazy {name} has no shape, since its forward never uses it. Remove it.")

    def _completed(self, body: nn.Module) -> nn.Module:
        """With every tensor that it computes with in its `state_dict`."""
        for name in self.findings.loose:
            path, _, attribute = name.rpartition(".")
            owner = body.get_submodule(path)
            tensor = getattr(owner, attribute)
            delattr(owner, attribute)
            owner.register_buffer(attribute, tensor.detach_())
        _use_fast_layers(body)
        return body.to(self.device).eval()

    def drawn(self) -> nn.Module:
        """One with initial values of its own. All that no `state_dict` holds is the template's."""
        if self.build is None:
            return self.holding({})
        values = Network(self._built(self.build), nn.Identity(), self.findings.traits).tensors()
        return self.holding(values)

    def draw_from_template(self) -> None:
        """Let every new body start from the template's values."""
        self.build = None

    def headless(self) -> Network:
        return Network(self.template, nn.Identity(), self.findings.traits)

    def holding(self, values: Mapping[str, Tensor], shared: bool = False) -> nn.Module:
        """One with `values`, named as in a network, and else the template's. `shared` parameters are not copied."""
        own = self.headless().tensors()
        check_fit(own, values)
        replacements = {}
        for name, tensor in own.items():
            is_parameter = isinstance(tensor, nn.Parameter)
            value = values.get(name, tensor).detach()
            value = value.to(self.device, tensor.dtype, copy=not (shared and is_parameter)).contiguous()
            replacements[id(tensor)] = nn.Parameter(value, tensor.requires_grad) if is_parameter else value
        return copy_module(self.template, replacements)

    def takes_bfloat16(self) -> bool:
        network = Network(self.holding({}, shared=True), nn.Identity(), self.findings.traits).train()
        try:
            with torch.enable_grad(), torch.autocast(self.device.type, torch.bfloat16):
                network(self._inputs.clone())
        except (RuntimeError, TypeError) as error:
            if is_out_of_memory(error):  # or a busy GPU would decide the precision
                raise
            return False
        return True
