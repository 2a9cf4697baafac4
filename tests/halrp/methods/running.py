"""Short runs that the tests of single methods share."""

from torch.testing import assert_close

from halrp.contract import Contract
from halrp.network import snapshot

# Settings whose defaults are sized for full networks.
NARROW = {
    # On a frozen narrow base, so few steps at the usual rate leave some seeds' later tasks underfitted.
    "be": {"lr": 0.03},
    "bn": {"lr": 0.03},
    "clr": {"lr": 0.03},
    "halrp": {"max_increment": 1.0},
    # In so few steps the gates of IBP-WF must not be noisy, and its thresholded phase needs more than a fifth of them.
    "ibpwf": {
        "conv_factors": 24,
        "conv_alpha": 300,
        "linear_factors": 24,
        "linear_alpha": 24,
        "gate_lr_scale": 1,
        "finetune_share": 0.5,
    },
    "prd": {"projector_width": 32, "embedding_size": 16, "prototype_weight": 50, "lr": 0.01},
    "wsn": {"density": 0.5},
}


def start(name, model="lenet", **settings):
    """A method that has learned nothing, and three tasks for it."""
    contract = Contract(name, model, settings={"epochs": 4} | NARROW.get(name, {}) | settings)
    return contract.method, contract.tasks


def run(name, model="lenet", steps=2, **settings):
    """The method after `steps` tasks, the tasks, and a copy of its `parts` after each."""
    method, tasks = start(name, model, **settings)
    states = []
    for task in tasks[:steps]:
        method.step(task)
        states.append({part: snapshot(tensors) for part, tensors in method.parts().items()})
    return method, tasks, states


def accuracy(method, task):
    return (method.logits(task.name, task.val)[0].argmax(1) == task.val.labels).float().mean().item()


def assert_identical(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0)
