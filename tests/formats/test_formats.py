"""What users stored with a release must open whole. Never regenerate a sample: a new format gets a new folder."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner

from halrp import Learner
from pipeline.cli import main
from pipeline.results.tables import evaluate
from pipeline.store.models import load_model
from pipeline.store.trials import Store
from tests.formats.pooled import build
from tests.sweeps import table

HERE = Path(__file__).parent


@pytest.fixture(params=sorted(path.name for path in HERE.glob("[0-9]*")))
def sample(request, tmp_path):
    return Path(shutil.copytree(HERE / request.param, tmp_path / "sample"))


def test_a_store_gives_its_tables_and_its_models(sample):
    store = Store(str(sample / "store"))
    (sweep,) = store.sweeps()
    plan = sweep.plan
    assert (sample / f"store/sweeps/{plan.digest}.json").exists()  # so its id never changes
    later = ["losses"] if (sample / "tables/losses.parquet").exists() else []
    for name in ("accuracy", "ranks", "resources", "trials", *later):
        stored = table(sample / "tables", name)
        assert len(stored) and evaluate(plan, store)[name].to_pandas()[stored.columns].equals(stored)
    for trial in plan.trials:
        assert {"task/0", "task/1"} < set(load_model(store, store.result(trial.key)))


def test_tables_give_a_report(sample):
    result = CliRunner().invoke(main, ["report", str(sample / "tables")])
    assert result.exit_code == 0 and f"{table(sample / 'tables', 'summary')['acc'][0]:.2f}" in result.output


@pytest.mark.filterwarnings("ignore:Task third ended")  # two images teach nothing
def test_a_saved_model_predicts_as_it_did_and_goes_on_learning(sample):
    learner = Learner.load(sample / "model.safetensors", build)
    images = torch.arange(1568).view(2, 1, 28, 28).byte()
    for task, expected in json.loads((sample / "probabilities.json").read_text()).items():
        torch.testing.assert_close(learner.predict(task, images), torch.tensor(expected), atol=1e-5, rtol=0)
    learner.learn("third", images, ["a", "b"])
    assert learner.classes("third") == ["a", "b"]
