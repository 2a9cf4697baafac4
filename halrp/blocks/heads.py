"""For methods whose tasks differ only in their rows of one classifier."""

import torch
from torch import Tensor

from halrp.data.examples import Examples
from halrp.method import Method
from halrp.network import Tensors


def stacked(heads: list[Tensors]) -> Tensors:
    """One head with the classes of all, in new tensors."""
    return {key: torch.cat([head[key] for head in heads]) for key in heads[0]}


def unstacked(head: Tensors, classes: dict[str, int]) -> dict[str, Tensors]:
    """Each task's rows of `head`, given its number of `classes`."""
    parts = {key: tensor.split(list(classes.values())) for key, tensor in head.items()}
    return {name: {key: parts[key][index] for key in head} for index, name in enumerate(classes)}


@torch.no_grad()
def logits_in_one_pass(method: Method, examples: Examples) -> dict[str, Tensor]:
    """`Method.joint_logits`, from one network that has every task's head."""
    names = sorted(method.tasks)
    heads = [method.tasks[name] for name in names]
    network = method.assemble(stacked(heads)).eval()
    logits = torch.cat([block for block, _ in method.logit_blocks(", ".join(names), examples, network)])
    widths = [len(head["head.weight"]) for head in heads]
    return dict(zip(names, logits.split(widths, 1), strict=True))
