"""The rival of `pretrained.py`: the peft library's LoRA, DoRA and AdaLoRA, in a plain training loop."""

import math
from typing import Any

import peft
import torch
import torch.nn.functional as F
import transformers
from peft.helpers import disable_input_dtype_casting
from torch import Tensor, nn

from halrp.data.examples import Examples, Task

BATCH = 16
WARM_UP = 0.1  # share of the steps


def load(name: str, classes: int) -> nn.Module:
    """Set up for speed as `halrp_plus` is: a transformer is held in bfloat16, and avoids torch's fused attention."""
    dtype = torch.float32 if "resnet" in name else torch.bfloat16
    model = transformers.AutoModelForImageClassification.from_pretrained(
        name, num_labels=classes, ignore_mismatched_sizes=True, dtype=dtype, attn_implementation="eager"
    )
    model.classifier.float()
    return model


def _targets(model: Any, first_block: int) -> dict[str, int]:
    """All linear layers from `first_block` on, or else all convolutions, each with the parameters of one rank."""
    kind = nn.Conv2d if model.config.model_type == "resnet" else nn.Linear
    skipped = ("classifier", *(f"dinov2.encoder.layer.{block}." for block in range(first_block)))
    return {
        name: sum(layer.weight.flatten(1).shape)
        for name, layer in model.named_modules()
        if isinstance(layer, kind) and not name.startswith(skipped)
    }


def _config(kind: str, model: Any, share: float, first_block: int, steps: int) -> peft.PeftConfig:
    targets = _targets(model, first_block)
    rank = round(share * model.base_model.num_parameters() / sum(targets.values()))
    common: dict[str, Any] = {"target_modules": list(targets), "modules_to_save": ["classifier"]}
    if kind == "adalora":
        schedule: dict[str, Any] = {"total_step": steps, "tinit": steps // 10, "tfinal": steps // 3, "deltaT": 5}
        return peft.AdaLoraConfig(init_r=rank * 3 // 2, target_r=rank, lora_alpha=3 * rank, **schedule, **common)
    return peft.LoraConfig(r=rank, lora_alpha=2 * rank, use_dora=kind == "dora", **common)


def _forward(model: Any, inputs: Tensor) -> Tensor:
    with torch.autocast("cpu", torch.bfloat16), disable_input_dtype_casting(model):
        return model(inputs.contiguous(memory_format=torch.channels_last)).logits.float()


def train(base: Any, task: Task, kind: str, lr: float, epochs: int, share: float, first_block: int = 0) -> nn.Module:
    """AdamW, with a rate that rises and then falls linearly. Batch norm keeps the checkpoint's statistics."""
    steps = epochs * math.ceil(len(task.train) / BATCH)
    model: Any = peft.get_peft_model(base, _config(kind, base, share, first_block, steps)).eval()
    optimizer = torch.optim.AdamW([tensor for tensor in model.parameters() if tensor.requires_grad], lr, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, math.ceil(WARM_UP * steps), steps)
    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(task.train)).split(BATCH)]
    for step, rows in enumerate(batches):
        inputs, labels = task.train.batch(rows)
        loss = F.cross_entropy(_forward(model, inputs), labels)
        if kind == "adalora":
            loss = loss + _orthogonality(model)
        loss.backward()
        optimizer.step()
        schedule.step()
        if kind == "adalora":
            model.base_model.update_and_allocate(step)
        optimizer.zero_grad()
    return model


def _orthogonality(adapted: Any) -> Tensor:
    """AdaLoRA's penalty, which peft adds only to a loss that the model itself computes."""
    grams = [tensor @ tensor.T for name, tensor in adapted.named_parameters() if "lora_A" in name]
    grams += [tensor.T @ tensor for name, tensor in adapted.named_parameters() if "lora_B" in name]
    distances = torch.stack([(gram - torch.eye(len(gram))).norm() for gram in grams])
    return adapted.peft_config["default"].orth_reg_weight * distances.mean()


@torch.no_grad()
def logits(model: nn.Module, examples: Examples) -> Tensor:
    return torch.cat([_forward(model, inputs) for inputs, _ in examples.batches(BATCH)])
