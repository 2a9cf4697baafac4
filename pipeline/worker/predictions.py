"""What a finished trial's model says of each test image. Nothing is trained."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from halrp.errors import InputError
from pipeline.plan import Trial
from pipeline.store.models import load_model
from pipeline.store.trials import Store
from pipeline.worker.tasks import build_method
from pipeline.worker.trial import Inputs


@dataclass(frozen=True)
class Predictions:
    """Of one task, with an entry for each test image. Labels are places in the task's list of classes."""

    task: int
    rows: np.ndarray  # in the source's test arrays
    labels: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray  # the probability of `predicted`


def predict_tests(inputs: Inputs, trial: Trial, store: Store, device: str = "cpu") -> Iterator[Predictions]:
    """In learning order."""
    result = store.result(trial.key)
    if result is None:
        raise InputError(f"The store has no result for {trial} [{trial.key[:8]}].")
    parts = load_model(store, result)
    method = build_method(inputs.plan.setups[trial.method], inputs.plan.model, trial.seed, device)
    method.restore(parts, copy=False)
    for data in inputs.tasks(trial):
        examples = data.examples("test")
        if examples is None:
            continue
        predicted = []
        confidence = []
        for logits, _ in method.logit_blocks(data.name, examples):
            predicted.append(logits.argmax(1))
            confidence.append(logits.softmax(1).amax(1))
        yield Predictions(
            task=data.identity,
            rows=np.asarray(data.rows["test"]),
            labels=examples.labels.numpy(),
            predicted=torch.cat(predicted).cpu().numpy(),
            confidence=torch.cat(confidence).cpu().numpy(),
        )
