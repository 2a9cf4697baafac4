"""What a file must hold of a method's tensors and of its model, and putting that back into a new method."""

import hashlib
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from halrp.errors import InputError
from halrp.method import REPLAY, Method
from halrp.network import Tensors, plain, split_role
from halrp.storage.saving import Description
from halrp.training.bodies import probe_inputs
from halrp.training.copying import copy_module

Parts = dict[str, Tensors]

_WRAPPERS = re.compile(r"(?:^|(?<=\.))(?:module|_orig_mod)\.")
_PROBED_CLASSES = 16
_PROBE_TOLERANCE = 0.02  # of the largest logit: other hardware rounds differently


def _shapes(module: nn.Module) -> dict[str, list[int]]:
    return {name: list(tensor.shape) for name, tensor in module.state_dict().items() if isinstance(tensor, Tensor)}


def _digest(tensors: Tensors) -> str:
    total = hashlib.sha256()
    for name in sorted(tensors):
        total.update(name.encode())
        total.update(tensors[name].detach().cpu().contiguous().numpy().data)
    return total.hexdigest()


@torch.no_grad()
def _probe(method: Method) -> Tensor:
    inputs = probe_inputs(method.trainer.shape).to(method.trainer.device)
    return method.network(next(iter(method.tasks)))(inputs)[:, :_PROBED_CLASSES].cpu().nan_to_num()


def stored_parts(method: Method, with_start: bool) -> Parts:
    """`with_start` adds the model's own tensors that a later task may start from, and that `shared` cannot give."""
    parts = method.parts()
    if with_start:
        covered = {split_role(key)[0] for key in method.shared}
        own = method.trainer.headless().tensors()
        parts["start"] = {name.removeprefix("body."): own[name] for name in own if name not in covered}
    return parts


def with_model_facts(about: Description, method: Method, is_own: bool) -> Description:
    """What loading needs to check that it was given the same model."""
    template = method.trainer.template
    about = replace(about, tensors=_shapes(template))
    if not is_own:
        return about
    frozen = [name for name, parameter in template.named_parameters() if not parameter.requires_grad]
    return replace(about, frozen=frozen, probe=_probe(method).tolist())


def without_examples(parts: Parts) -> Parts:
    return parts | {"memory": {key: each for key, each in parts["memory"].items() if not key.startswith(REPLAY)}}


def _in_base(part: str, name: str) -> str:
    return f"body.{name}" if part == "start" else name


def without_base(about: Description, parts: Parts, method: Method) -> tuple[Description, Parts]:
    """Leave out the tensors that equal the model's own."""
    base = method.trainer.headless().tensors()
    omitted: dict[str, list[str]] = {}
    kept: Parts = {}
    for part, tensors in parts.items():
        kept[part] = {}
        for name, tensor in tensors.items():
            original = base.get(_in_base(part, name))
            if original is not None and torch.equal(tensor, original):
                omitted.setdefault(part, []).append(name)
            else:
                kept[part][name] = tensor
    return replace(about, base_digest=_digest(base), omitted=omitted), kept


def frozen_as_saved(build: Callable[[], nn.Module], frozen: Collection[str]) -> Any:
    """Whichever parameters the given model has frozen, it goes on with those that were frozen in training."""
    built = build()
    if not isinstance(built, nn.Module):
        return built
    body = copy_module(built)
    for name, parameter in body.named_parameters():
        parameter.requires_grad = name not in frozen
    return body


def _without_wrappers(named: Mapping[str, Any], template: nn.Module) -> dict[str, Any]:
    """Format 1 named a tensor by its path through `DataParallel` or `torch.compile`."""
    if any(_WRAPPERS.search(name) for name in template.state_dict()):
        return dict(named)
    return {_WRAPPERS.sub("", name): value for name, value in named.items()}


def _check_shapes(about: Description, method: Method) -> None:
    if about.tensors is None:
        return
    saved = _without_wrappers(about.tensors, method.trainer.template)
    found = _shapes(method.trainer.template)
    for name in found | saved:
        is_new = name not in saved and name in method.trainer.bodies.findings.loose  # format 1 lacks these
        if found.get(name) != saved.get(name) and not is_new:
            raise InputError(
                f"The model is not the one that was saved, {about.model!r}: "
                f"its {name} is {found.get(name, 'absent')}, not {saved.get(name, 'absent')}."
            )


def _check_probe(about: Description, method: Method) -> None:
    if about.probe is None:
        return
    expected = torch.tensor(about.probe)
    if (_probe(method) - expected).abs().max() > _PROBE_TOLERANCE * expected.abs().max() + 1e-3:
        raise InputError(
            f"The model has the tensors of the one that was saved, {about.model!r}, but computes something else "
            "with them. Its code or its arguments have changed, or it uses a random value that it does not hold."
        )


def restore_state(method: Method, about: Description, stored: Mapping[str, Tensors]) -> None:
    """Fill a new method, and make its trainer's model the one that was saved."""
    trainer = method.trainer
    _check_shapes(about, method)
    has_wrappers = any(_WRAPPERS.search(name) for tensors in stored.values() for name in tensors)
    parts = {
        part: _without_wrappers(each, trainer.template) if has_wrappers else dict(each) for part, each in stored.items()
    }
    if about.base_digest:
        base = trainer.headless().tensors()
        if _digest(base) != about.base_digest:
            raise InputError(f"The weights of {about.model} are not those that this model was learned on.")
        for part, names in about.omitted.items():
            parts[part] |= {name: base[_in_base(part, name)] for name in names}
    start = parts.pop("start", None)
    method.restore(parts)
    if start is not None:
        trainer.template.load_state_dict(start, strict=False)
        if about.pretrained and not method.forgets and not about.base_digest:
            own = trainer.headless().tensors()
            trainer.headless().load({name: each for name, each in plain(method.shared).items() if name in own})
        trainer.bodies.draw_from_template()
    _check_probe(about, method)
