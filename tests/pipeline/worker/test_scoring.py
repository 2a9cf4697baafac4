"""Scoring is no part of a key, and a change to it leaves no stale figure."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from halrp import Method, Trainer
from halrp.method import EVALUATION_BATCH
from pipeline.data.streams import make_streams
from pipeline.planning import make_plan
from pipeline.store.backlog import find_backlog
from pipeline.store.models import load_model
from pipeline.worker import scoring
from pipeline.worker.predictions import predict_tests
from pipeline.worker.sharing import loaded_code
from pipeline.worker.tasks import build_method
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


def without_the_task(method, groups):
    """A sweep of MNIST's digits in these groups."""
    sweep = experiment(method, tasks=len(groups))
    first = sweep.plan.tasks[0]
    tasks = [replace(first, labels=group, classes=list(map(str, group))) for group in groups]
    prepared = replace(sweep.prepared, tasks=tasks)
    rows = make_streams(prepared, [0], [0.02], 0.2)
    plan = replace(make_plan(sweep.config, sweep.plan.setups, prepared, rows), scenario="class")
    return replace(sweep, plan=plan, prepared=prepared, rows=rows)


@pytest.mark.parametrize("groups", [[[0, 1], [2, 3, 4], [5, 6]], [[0, 1], [1, 2], [3, 0]]])
def test_without_the_task_the_largest_logit_of_all_heads_is_the_answer(monkeypatch, groups):
    monkeypatch.setattr(scoring, "JOINT_EXAMPLES", 150)
    sweep = without_the_task("stl", groups)
    result = train(sweep)
    method = build_method(sweep.plan.setups["stl"], sweep.plan.model, 0, "cpu")
    method.restore(load_model(sweep.store, result))
    tasks = sweep.inputs().tasks(sweep.plan.trials[0])
    predictions = predict_tests(sweep.inputs(), sweep.plan.trials[0], sweep.store)
    for position, (data, found) in enumerate(zip(tasks, predictions, strict=True)):
        test = data.examples("test")
        digits = np.array(data.definition.labels)[test.labels]
        logits = [method.logits(each.name, test)[0].numpy() for each in tasks]
        for step in range(position, len(tasks)):
            columns = np.concatenate([each.definition.labels for each in tasks[: step + 1]])
            answers = columns[np.hstack(logits[: step + 1]).argmax(1)]
            assert result.steps[step].accuracy[position] == pytest.approx(100 * np.mean(answers == digits))
            known = 100 * np.mean(logits[position].argmax(1) == test.labels.numpy())
            assert result.steps[step].task_accuracy[position] == pytest.approx(known)
        pairs = zip(found.predicted_task, found.predicted, strict=True)
        assert [groups[task][output] for task, output in pairs] == list(answers)
    assert np.mean(result.steps[-1].accuracy) < np.mean(result.steps[-1].task_accuracy)


@pytest.mark.parametrize(("method", "scorings"), [("stl", 3), ("finetune", 6)])
def test_without_the_task_the_score_with_it_is_taken_again_only_for_a_changed_network(monkeypatch, method, scorings):
    scored = watch(monkeypatch, scoring, "_accuracy")
    train(without_the_task(method, [[0, 1], [2, 3], [4, 5]]))
    assert len(scored) == scorings
