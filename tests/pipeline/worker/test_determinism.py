"""A kernel with no deterministic form, from torch's own warning to the report. On the CPU, `put_` is one."""

import warnings
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from halrp import Trainer
from halrp.training.hardware import exact_arithmetic
from pipeline.results.summary import aggregate
from pipeline.results.tables import evaluate, read_tables, write_tables
from pipeline.store.files import open_files
from pipeline.worker.determinism import KernelWatch
from tests.pipeline.worker.running import experiment, train, train_all, watch, write_module
from tests.results import halrp
from tests.sweeps import ROOT

pytestmark = [pytest.mark.usefixtures("workspace"), pytest.mark.filterwarnings("ignore:put_ does not have")]

GPU = torch.device("cuda")
PUTTING = """
import torch
from halrp import Method
from halrp.method import train_whole

def putting(trainer, task):
    if task.name == "0":
        torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))
    return train_whole(trainer, task)

class Putting(Method):
    def learn(self, task):
        self.tasks[task.name] = self.trainer.reuse(putting, task)
"""


def put():
    torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))


@pytest.fixture
def sweep(monkeypatch):
    """With the settings that a GPU gets."""
    monkeypatch.setattr("halrp.method.exact_arithmetic", lambda device: exact_arithmetic(GPU))
    write_module("putting", PUTTING)
    return experiment(["putting:Putting", "stl"], ["A", "B"], tasks=2, train={"epochs": 1})


def test_the_tables_and_the_report_name_the_trials_that_met_one(sweep, monkeypatch):
    fits = watch(monkeypatch, Trainer, "fit")
    train_all(sweep)
    assert len(fits) == 4  # each method's second order took both of its phases from the store
    tables = evaluate(sweep.plan, sweep.store)
    columns = ["method", "nondeterministic", "nondeterministic_kernels"]
    rows = sorted(tuple(row.values()) for row in tables["trials"].select(columns).to_pylist())
    assert rows == [("putting:Putting", True, "put_")] * 2 + [("stl", False, "")] * 2
    assert aggregate(tables)["summary"]["n_nondeterministic"].to_pylist() == [2, 0]

    write_tables(open_files("results"), tables)
    printed = " ".join(halrp("report", "results").split())
    note = "Trials of putting:Putting met a kernel with no deterministic form"
    assert printed.count("0.00*") == 2 and f"* {note}" in printed
    page = Path("results/report.html").read_text()
    assert note in page and "Nondeterministic trials" in page


def test_a_resumed_trial_keeps_what_its_earlier_steps_met(sweep):
    trial = next(each for each in sweep.plan.trials if each.method != "stl" and sweep.plan.orders[each.order][0] == 0)
    train(sweep, trial=trial, until=1)
    assert [step.nondeterministic_kernels for step in train(sweep, trial=trial).steps] == [["put_"], []]


def test_what_an_earlier_release_did_not_record_is_null(sweep):
    trial = next(each for each in sweep.plan.trials if each.method == "stl")
    result = train(sweep, sweep.store, trial)
    steps = [replace(result.steps[0], nondeterministic_kernels=None), result.steps[1]]
    sweep.store.finish(replace(result, steps=steps), replacing=result)
    assert evaluate(sweep.plan, sweep.store)["trials"]["nondeterministic"].to_pylist() == [None]
    old = read_tables(open_files(str(ROOT / "tests/formats/2/tables")))
    assert old["trials"]["nondeterministic"].to_pylist() == [None, None]


def test_each_block_sees_a_kernel_that_is_shown_once_and_other_warnings_pass():
    kernels = KernelWatch()
    with warnings.catch_warnings(record=True, action="default") as shown, exact_arithmetic(GPU):
        with kernels.watching() as outer:
            put()
            with kernels.watching() as inner:
                put()
            with kernels.watching() as quiet:
                warnings.warn("something else", stacklevel=1)
        with kernels.watching() as later:
            put()
    assert outer == inner == later == {"put_"} and not quiet
    assert [str(each.message).split()[0] for each in shown] == ["put_", "something"]


def test_fused_attention_is_known_by_its_own_wording():
    """Only a GPU gives this warning."""
    with warnings.catch_warnings(record=True), KernelWatch().watching() as met:
        warnings.warn("Flash Attention defaults to a non-deterministic algorithm. To explicitly enable", stacklevel=1)
    assert met == {"Flash Attention"}
