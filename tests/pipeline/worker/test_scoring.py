"""Scoring is no part of a key, and a change to it leaves no stale figure."""

from pathlib import Path

import numpy as np
import pytest
import torch

from halrp import Method, Trainer
from halrp.method import EVALUATION_BATCH
from pipeline.store.backlog import find_backlog
from pipeline.worker import scoring
from pipeline.worker.predictions import predict_tests
from pipeline.worker.sharing import loaded_code
from tests.pipeline.worker.running import experiment, train, train_all, watch

pytestmark = pytest.mark.usefixtures("workspace")


@pytest.fixture
def edit_scoring(monkeypatch):
    """From the call on, scoring.py has another digest, and gives `factor` times the accuracy."""

    def edit(factor):
        read, accuracy = Path.read_bytes, scoring._accuracy
        monkeypatch.setattr(Path, "read_bytes", lambda path: read(path) + b"\nx = 1" * (path.name == "scoring.py"))
        monkeypatch.setattr(scoring, "_accuracy", lambda *arguments: factor * accuracy(*arguments))
        loaded_code.cache_clear()

    yield edit
    loaded_code.cache_clear()


@pytest.mark.parametrize(
    ("method", "factor", "keep", "trains"),
    [("stl", 0.5, True, False), ("finetune", 1, True, False), ("finetune", 0.5, True, True), ("l2", 1, False, True)],
)
def test_a_change_of_scoring_retrains_only_what_no_model_can_give(
    monkeypatch, edit_scoring, method, factor, keep, trains
):
    (before,) = train_all(experiment(method), keep)
    edit_scoring(factor)
    sweep = experiment(method)
    backlog = find_backlog(sweep.plan, sweep.store)
    assert [trial.key for trial in backlog.trials] == [before.key]
    assert "scores of 1 trial: pipeline/worker/scoring.py." in backlog.notes()[0]

    steps = watch(monkeypatch, Method, "step")
    (after,) = train_all(sweep, keep)
    assert bool(steps) == trains and not find_backlog(sweep.plan, sweep.store).trials
    for old, new in zip(before.steps, after.steps, strict=True):
        assert new.accuracy == [factor * value for value in old.accuracy]
        assert new.val_accuracy == [factor * value for value in old.val_accuracy]
    assert (after.stamp == before.stamp) == (factor == 1 and not trains)


def test_an_unfinished_trial_does_not_mix_two_ways_of_scoring(edit_scoring):
    first = train(experiment("stl"), until=2)
    edit_scoring(0.5)
    assert train(experiment("stl")).steps[1].accuracy == [value / 2 for value in first[1].accuracy]


def test_no_more_logits_than_a_batchs_are_held(monkeypatch):
    sweep = experiment("stl", tasks=1)
    reduced = watch(monkeypatch, torch.Tensor, "argmax")
    train(sweep)
    sizes = [len(logits) for logits, *_ in reduced]
    assert max(sizes) == EVALUATION_BATCH and sum(sizes) > sweep.plan.test_counts[0]


def test_predictions_give_the_final_accuracies_without_training(monkeypatch):
    sweep = experiment("finetune", "B")
    result = train(sweep)
    monkeypatch.delattr(Trainer, "fit")
    found = list(predict_tests(sweep.inputs(), sweep.plan.trials[0], sweep.store))
    assert tuple(each.task for each in found) == sweep.plan.orders["B"]
    assert [100 * np.mean(each.predicted == each.labels) for each in found] == pytest.approx(result.steps[-1].accuracy)
    for each in found:
        assert np.array_equal(sweep.inputs().sources["mnist"]["test_labels"][each.rows], each.labels)
        assert 0.1 <= each.confidence.min() <= each.confidence.max() <= 1
