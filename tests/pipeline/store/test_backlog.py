"""What is left to train and why, and the results that `--reuse` keeps."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks.synthetic_store import fill, synthetic_plan
from halrp import InputError
from pipeline.store.backlog import find_backlog
from pipeline.store.models import load_model
from pipeline.store.trials import Store
from tests.pipeline.worker.running import experiment, outcome, train, train_all, write_module

pytestmark = pytest.mark.usefixtures("workspace")
FORMATS = Path(__file__).parents[2] / "formats"
MINE = "import helper\nfrom halrp.methods.stl import STL\n\nclass Mine(STL):\n    pass\n"


def backlog_of(sweep, **options):
    return find_backlog(sweep.plan, sweep.store, **options)


def edited(value, **more):
    write_module("helper", f"VALUE = {value}\n")
    write_module("mine", MINE)
    return experiment(["mine:Mine", "stl"], ["A", "B"], tasks=2, **more)


def test_outdated_trials_are_counted_their_files_named_and_kept_on_request():
    trained = train_all(edited(1))
    sweep = edited(2)
    backlog = backlog_of(sweep)
    backlog.keep_reused()
    assert backlog.trials == backlog_of(sweep).trials == sweep.plan.trials[:2]
    assert "outdates 2 trials in the store: helper.py. " in backlog.notes()[0]

    backlog = backlog_of(sweep, reuse=True)
    assert not backlog.trials and backlog.notes() == ["--reuse keeps 2 trials from before changes to helper.py."]
    backlog.keep_reused()
    sweep.store.add_sweep(sweep.plan)
    assert not backlog_of(sweep).trials and not backlog_of(sweep).notes()
    kept = list(sweep.store.results(trial.key for trial in sweep.plan.trials))
    assert list(map(outcome, kept)) == list(map(outcome, trained))
    assert [each.reused and each.reused.key for each in kept] == [trained[0].key, trained[1].key, None, None]

    again = edited(3)
    backlog_of(again, reuse=True).keep_reused()
    assert again.store.result(again.plan.trials[0].key).reused == kept[0].reused  # it still names the one that trained
    assert not backlog_of(edited(4, train={"lr": 0.01})).outdated


def changed(plan, **fields):
    """With other code, and so with other keys."""
    setups = {name: replace(setup, **{"code": "new"} | fields) for name, setup in plan.setups.items()}
    return replace(plan, setups=setups, trials=[replace(trial, key=trial.key[::-1]) for trial in plan.trials])


def test_only_a_trial_with_the_same_settings_data_and_weights_is_reused():
    old = synthetic_plan(["stl"], 2, 1, [1.0], tasks=3)
    old = replace(old, setups={"stl": replace(old.setups["stl"], settings={"rank": 2, "gone": 1})})
    store = Store("store")
    fill(store, old)
    new = changed(old)
    ((name, split),) = old.splits.items()

    def reusable(plan):
        return len(find_backlog(plan, store).outdated)

    assert reusable(new) == reusable(changed(old, settings={"rank": 2, "added": 5})) == 2
    assert reusable(replace(new, orders=old.orders | {"B": (2, 2, 2)})) == 1
    for other in (
        changed(old, settings={"rank": 3, "gone": 1}),
        changed(old, settings={"rank": 2, "added": 5}, changed={"added": 5}),
        changed(old, method="finetune"),
        replace(new, seeding="position"),
        replace(new, model=replace(old.model, weights="other")),
        replace(new, model=replace(old.model, pretrained=True)),
        replace(new, scenario="class"),
        replace(new, splits={name: replace(split, digests=split.digests[::-1])}),
    ):
        assert reusable(other) == 0


def test_a_model_that_is_built_otherwise_is_reused_only_if_its_code_or_a_library_is_the_cause():
    old = synthetic_plan(["stl"], 1, 1, [1.0], tasks=2)
    files = {"net.py": "1", "halrp/method.py": "1"}
    old = replace(old, model=replace(old.model, code="old", structure="a"), files={"old": files})
    store = Store("store")
    fill(store, replace(old, libraries={"torch": "2.11"}))

    def reusable(edited, torch="2.11"):
        model = replace(old.model, code="new", structure="b")
        plan = replace(changed(old), model=model, files={"new": files | {edited: "2"}}, libraries={"torch": torch})
        return bool(find_backlog(plan, store).outdated)

    assert reusable("net.py") and reusable("halrp/method.py", torch="2.13") and not reusable("halrp/method.py")


@pytest.mark.parametrize("statistics", [None, "lagging"])
def test_a_store_of_the_first_format_is_reused_and_says_what_it_ran_with(statistics):
    shutil.copytree(FORMATS / "1/store", ".store")
    shutil.copy(FORMATS / "pooled.py", ".")
    grid = {"methods": "halrp", "orders": ["A", "B"], "seeds": 0, "fractions": 0.25}
    recipe = {"recipe": "paper", "running_statistics": statistics}
    sweep = experiment(tasks=2, sweep=grid, model="pooled:build", train=recipe)
    (old,) = sweep.store.sweeps()
    assert "outdates 2 trials" in backlog_of(sweep).notes()[0]

    backlog = backlog_of(sweep, reuse=True)
    backlog.keep_reused()
    assert not backlog_of(sweep).trials
    assert any("running_statistics=lagging" in note for note in backlog.notes()) == (statistics is None)
    for former, trial in zip(old.plan.trials, sweep.plan.trials, strict=True):
        result = sweep.store.result(trial.key)
        assert result.steps == sweep.store.result(former.key).steps and load_model(sweep.store, result)
        assert result.reused.settings == ({} if statistics else {"running_statistics": "lagging"})


def test_a_trial_whose_model_is_lost_is_trained_again():
    sweep = experiment("stl", tasks=2)
    (result,) = train_all(sweep)
    Path(f".store/tensors/{min(result.model_files())}.safetensors").unlink()
    with pytest.raises(InputError, match="Run its sweep again"):
        load_model(sweep.store, result)
    assert backlog_of(sweep).trials == sweep.plan.trials and "lost" in backlog_of(sweep).notes()[0]
    assert not backlog_of(sweep, keeps_model=lambda trial: False).trials
    again = train(sweep)
    assert outcome(again) == outcome(result) and load_model(sweep.store, again) and not backlog_of(sweep).trials
