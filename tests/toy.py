"""Small tasks and networks that train in milliseconds."""

from functools import partial

import torch

from halrp import Examples, Task, Trainer, Transform
from halrp.models import lenet
from halrp.recipes import preset, resolve
from halrp.registry import find_method

SHAPE = (3, 12, 12)
small_lenet = partial(lenet.build, SHAPE, widths=(6, 8, 24, 16))


def examples(task, count, classes=3, shape=SHAPE, seed=0):
    """Noisy copies of one random pattern per class."""
    patterns = torch.rand(classes, *shape, generator=torch.Generator().manual_seed(task))
    labels = torch.arange(count) % classes
    noise = torch.rand(count, *shape, generator=torch.Generator().manual_seed(1000 + 10 * task + seed))
    return Examples((150 * patterns[labels] + 100 * noise).to(torch.uint8), labels, Transform((0.5,), (0.25,)))


def task(index, count=48, classes=3, shape=SHAPE):
    return Task(
        str(index), classes, examples(index, count, classes, shape), examples(index, 24, classes, shape, seed=1)
    )


def method(name, body=small_lenet, shape=SHAPE, device="cpu", pretrained=False, **settings):
    kind = find_method(name)
    recipe, own = resolve(kind, preset("paper", method=kind), {"epochs": 12, "batch_size": 16, "lr": 0.01} | settings)
    return kind(Trainer(body, shape, recipe, device=device, pretrained=pretrained), own)


def accuracy(learned, task):
    (logits,) = learned.logits(task.name, task.val)
    return (logits.cpu().argmax(1) == task.val.labels).float().mean().item()
