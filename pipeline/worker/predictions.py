"""What a finished trial's model says of each test image. Nothing is trained."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from halrp.errors import InputError
from pipeline.plan import Trial
from pipeline.store.models import load_model
from pipeline.store.trials import Store
from pipeline.worker.scoring import joint_blocks, joint_outputs
from pipeline.worker.tasks import build_method
from pipeline.worker.trial import Inputs


@dataclass(frozen=True)
class Predictions:
    """Of one task, with an entry for each test image. Labels are places in the task's list of classes."""

    task: int
    rows: np.ndarray  # in the source's test arrays
    labels: np.ndarray
    predicted_task: np.ndarray  # always `task`, unless the scenario is class
    predicted: np.ndarray  # among the classes of `predicted_task`
    confidence: np.ndarray  # the probability of `predicted`


def predict_tests(inputs: Inputs, trial: Trial, store: Store, device: str = "cpu") -> Iterator[Predictions]:
    """In learning order."""
    result = store.result(trial.key)
    if result is None:
        raise InputError(f"The store has no result for {trial} [{trial.key[:8]}].")
    parts = load_model(store, result)
    plan = inputs.plan
    method = build_method(plan.setups[trial.method], plan.model, trial.seed, device, identify=plan.identify)
    method.restore(parts, copy=False)
    tasks = inputs.tasks(trial)
    for data in tasks:
        examples = data.examples("test")
        if examples is None:
            continue
        if plan.scenario == "class":
            outputs = joint_outputs(tasks)
            blocks = joint_blocks(method, tasks, examples)
        else:
            outputs = joint_outputs([data])
            blocks = method.logit_blocks(data.name, examples)
        columns = []
        confidence = []
        for logits, _ in blocks:
            columns.append(logits.argmax(1))
            confidence.append(logits.softmax(1).amax(1))
        answers = np.array([(each.identity, output) for each, output in outputs])[torch.cat(columns).cpu().numpy()]
        yield Predictions(
            task=data.identity,
            rows=np.asarray(data.rows["test"]),
            labels=examples.labels.numpy(),
            predicted_task=answers[:, 0],
            predicted=answers[:, 1],
            confidence=torch.cat(confidence).cpu().numpy(),
        )
