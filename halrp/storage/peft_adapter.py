"""One task as a folder that peft's `PeftModel.from_pretrained` loads. peft itself is not needed to write it."""

import json
import re
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from halrp.checkpoints.loading import Backbone
from halrp.checkpoints.sources import is_on_hub
from halrp.errors import InputError
from halrp.inputs import Resizing
from halrp.method import Method
from halrp.network import Tensors, snapshot
from halrp.storage.atomic import write_atomically
from halrp.storage.saving import TaskInfo

FILES = ("adapter_model.safetensors", "adapter_config.json", "task.json")

Factors = dict[str, tuple[Tensor, Tensor]]  # (U, V) by the name of a weight in the network


def write_adapter(folder: Path, method: Method, task: str, info: TaskInfo) -> None:
    """The adapter of a checkpoint fits its library's image classifier, with an output for each of the task's classes.

    That of any other base fits a module with two children: the base as `body`, and an `nn.Linear` as `head`.
    `task.json` has the classes, and what the inputs need before they reach the model.
    """
    if not hasattr(method, "adapter") or not method.trainer.pretrained:
        raise InputError(
            "A peft adapter is a LoRA on a pretrained base, as halrp_plus, lora and probe learn there. "
            "Export this task as onnx or torch."
        )
    own = method.tasks[task]
    network = method.trainer.headless()
    body = network.body
    in_classifier = isinstance(body, Backbone) and body.head is not None
    prefix = "body.model." if in_classifier else ""
    head = str(body.head) if in_classifier else "head"

    factors = _whole_attention(network, method.adapter(own) or _no_change(network))
    tensors = {f"{head}.weight": own["head.weight"], f"{head}.bias": own["head.bias"]}
    ranks = {}
    for name, (u, v) in factors.items():
        target, stored_at = _place(network, name, prefix)
        ranks[target] = v.shape[1]
        tensors |= _lora(stored_at, network.get_parameter(name), u, v)

    patterns = {f"^{re.escape(target)}": rank for target, rank in ranks.items()}
    config = _source(body) | {
        "peft_type": "LORA",
        "peft_version": "0.22.0",  # of the layout: peft doubles some factors of a file that names an earlier one
        "inference_mode": True,
        "target_modules": "|".join(map(re.escape, ranks)),
        "r": max(ranks.values()),
        "lora_alpha": max(ranks.values()),
        "rank_pattern": patterns,
        "alpha_pattern": patterns,
        "modules_to_save": [head.partition(".")[0] if head.startswith("classifier.") else head],
    }
    transform = Resizing(**info.transform)
    about = {
        "task": task,
        "classes": info.classes,
        "input_shape": method.trainer.shape,
        "mean": transform.mean,
        "std": transform.std,
        "permutation": transform.permutation,
    }
    named = {f"base_model.model.{name}": tensor.cpu() for name, tensor in snapshot(tensors).items()}
    contents = [safetensors.torch.save(named, {"format": "pt"}), _json(config), _json(about)]
    for file, data in zip(FILES, contents, strict=True):
        write_atomically(folder / file, data)


def _json(values: dict[str, Any]) -> bytes:
    return (json.dumps(values, indent=2) + "\n").encode()


def _source(body: nn.Module) -> dict[str, Any]:
    if not isinstance(body, Backbone):
        return {}
    library, _, place = body.name.partition(":")
    if not is_on_hub(body.name):
        return {"base_model_name_or_path": place}
    model, _, revision = place.partition("@")
    is_short = library == "timm" and "/" not in model
    return {"base_model_name_or_path": f"timm/{model}" if is_short else model, "revision": revision}


def _no_change(network: nn.Module) -> Factors:
    """peft needs a layer to adapt, even for a task that has only a head."""
    for path, layer in reversed(list(network.named_modules())):
        if isinstance(layer, nn.Linear | nn.Conv2d) and getattr(layer, "groups", 1) == 1:
            return {f"{path}.weight": _zeros(layer.weight)}
    raise InputError("The model has no Linear or Conv2d layer, which a peft adapter needs.")


def _zeros(weight: Tensor) -> tuple[Tensor, Tensor]:
    return weight.new_zeros(len(weight), 1), weight.new_zeros(weight[0].numel(), 1)


def _whole_attention(network: nn.Module, factors: Factors) -> Factors:
    """peft adapts both weights of an `nn.MultiheadAttention`, at one rank. Zeros make up the difference."""
    factors = dict(factors)
    for path, layer in network.named_modules():
        names = (f"{path}.in_proj_weight", f"{path}.out_proj.weight")
        if isinstance(layer, nn.MultiheadAttention) and layer.in_proj_weight is not None and factors.keys() & names:
            pairs = [factors.get(name) or _zeros(network.get_parameter(name)) for name in names]
            rank = max(u.shape[1] for u, _ in pairs)
            for name, (u, v) in zip(names, pairs, strict=True):
                factors[name] = F.pad(u, (0, rank - u.shape[1])), F.pad(v, (0, rank - v.shape[1]))
    return factors


def _place(network: nn.Module, name: str, prefix: str) -> tuple[str, str]:
    """The module that peft is to adapt for a weight, and the one under whose name it keeps the factors."""
    path, _, slot = name.rpartition(".")
    parent = path.rpartition(".")[0]
    weight = network.get_parameter(name)
    is_tied = sum(each is weight for layer in network.modules() for each in layer.parameters(recurse=False)) > 1
    if is_tied or slot not in ("weight", "in_proj_weight"):
        raise InputError(f"peft has no LoRA for {name}, which is tied or is no plain weight. Export as onnx or torch.")
    if isinstance(network.get_submodule(parent), nn.MultiheadAttention):
        target = parent.removeprefix(prefix)
        return target, f"{target}.base_layer.out_proj"
    return path.removeprefix(prefix), path.removeprefix(prefix)


@torch.no_grad()
def _lora(module: str, weight: Tensor, u: Tensor, v: Tensor) -> Tensors:
    """For a convolution, A is a kernel and B a pointwise one."""
    down = v.T.reshape(-1, *weight.shape[1:])
    up = u[:, :, None, None] if weight.dim() == 4 else u
    return {f"{module}.lora_A.weight": down, f"{module}.lora_B.weight": up}
