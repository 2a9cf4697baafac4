import pytest
from click.testing import CliRunner

from pipeline.cli import main
from pipeline.config.loading import load_config, read_values, validate
from pipeline.config.schema import Config
from pipeline.config.setups import model_name
from pipeline.experiment import check
from tests.sweeps import ROOT

pytestmark = pytest.mark.usefixtures("workspace")

BOMB = "a: &a [1,1,1,1,1,1,1,1,1]\n" + "".join(
    f"{new}: &{new} [{','.join([f'*{old}'] * 9)}]\n" for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)


def test_the_committed_params_are_the_defaults():
    assert load_config(ROOT / "params.yaml") == Config()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("swep: {seeds: 1}", ["swep", "'sweep'"]),
        ("sweep: {seed: 1}", ["sweep.seed", "given 1", "'seeds'"]),
        ("sweep:\n  seeds: [0]\n  seeds: [1]", ["line 3", "duplicate key", "seeds"]),
        ("name: a\nName: b", ["name", "twice"]),
        ("sweep: {fractions: [25]}", ["sweep.fractions", "25", "0.25"]),
        ("sweep: {fractions: 25%}", ["sweep.fractions", "25%", "0.25"]),
        ("sweep: {seeds: [1, 1]}", ["sweep.seeds", "1 twice"]),
        ("sweep: {seeds: []}", ["sweep.seeds", "at least 1"]),
        ("sweep: {seeds: [1.5]}", ["sweep.seeds", "1.5", "integer"]),
        ("sweep: {seeds: [true]}", ["sweep.seeds", "True", "whole number"]),
        ("data: {tasks: 0}", ["data.tasks", "0", "1"]),
        ("sweep: {methods: [nowhere:Unquoted]}", ["nowhere:Unquoted", "No module"]),
        ("sweep: {methods: [harlp]}", ["sweep.methods", "'harlp'", "'halrp'"]),
        ("sweep: {methods: [stl, STL]}", ["sweep.methods", "twice"]),
        ("sweep: {methods: ['nowhere:Thing']}", ["nowhere:Thing", "No module"]),
        ("sweep: {methods: ['json:loads']}", ["json:loads", "not a subclass"]),
        ("sweep: {orders: [A, 7up]}", ["sweep.orders", "7up"]),
        ("sweep: {orders: [[0, 1, 1]]}\ndata: {tasks: 3}", ["sweep.orders", "[0, 1, 1]", "0 to 2"]),
        ("sweep: {seeding: tasks}", ["sweep.seeding", "'tasks'", "'task'"]),
        ("sweep: [halrp]", ["sweep", "key: value"]),
        ("data: {benchmark: cifar100_split}", ["data.benchmark", "'cifar100-split'"]),
        ("data: {tasks: 11}", ["data.tasks", "11", "10"]),
        ("model: lenett", ["model", "'lenett'", "'lenet'"]),
        ("pretrained: true", ["pretrained", "mlp"]),
        ("train: {epoch: 3}", ["train.epoch", "'epochs'"]),
        ("train: {epochs: -1}", ["train.epochs", "-1", "above 0"]),
        ("train: {epochs: true}", ["train.epochs", "True"]),
        ("train: {lr: .nan}", ["train.lr", "nan"]),
        ("train: {batch_size: many}", ["train.batch_size", "'many'"]),
        ("train: {recipe: papers}", ["train.recipe", "'paper'"]),
        ("train: {precision: float16}", ["train.precision", "'float16'", "'bfloat16'"]),
        ("methods: {halrp: {alpha: 90}}", ["methods.halrp.alpha", "90", "at most 1"]),
        ("methods: {halrp: {alhpa: 0.9}}", ["methods.halrp.alhpa", "'alpha'"]),
        ("methods: {harlp: {alpha: 0.9}}", ["'harlp'", "'halrp'"]),
        ("methods: {halrp: {warmup_epochs: 5}}", ["methods.halrp.warmup_epochs", "5", "3 epochs"]),
        ("run: {gpus_per_trial: 2}", ["run.gpus_per_trial", "2", "at most 1"]),
        ("run: {device: cpu, gpus_per_trial: 1}", ["run", "gpus_per_trial", "contradicts"]),
        ("run: {store: 's3://key:hunter2@bucket/x'}", ["must not hold a password"]),
        ("- a\n- b", ["params.yaml", "key: value"]),
        ("name: [", ["params.yaml, line"]),
        ("name: !!python/object/apply:os.getcwd []", ["params.yaml", "constructor"]),
        ("name: " + "[" * 30 + "]" * 30, ["more than 20 levels"]),
        ("name: &a [*a]", ["aliases expand"]),
        (BOMB, ["aliases expand"]),
        pytest.param("# " + "x" * 300_000, ["256 KiB"], id="large"),
    ],
)
def test_a_wrong_setting_is_refused_before_any_training(workspace, text, words):
    (workspace / "params.yaml").write_text(text)
    result = CliRunner().invoke(main, ["run"])
    assert result.exit_code == 2, result.output
    assert [word for word in words if word not in result.stderr] == [], result.stderr
    assert "hunter2" not in result.output and not (workspace / ".store").exists()


CLEAN = "name: é\nsweep:\n  methods: [halrp]\n  seeds: [3]\n  fractions: [1.0]\ntrain:\n  lr: 0.001\n  optimizer: sgd\n"


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("é", "e\u0301").replace("[3]", "['3']").encode(),
        CLEAN.replace("0.001", "1e-3").encode(),
        CLEAN.replace("0.001", "'1e-3'").encode(),
        CLEAN.replace("[", "").replace("]", "").replace("1.0", "1").encode(),
        CLEAN.replace("halrp", "HALRP").replace("sgd", "SGD").replace("sweep", "Sweep").encode(),
        (CLEAN + "data:\nmethods:\n  halrp:\nrun:\n  max_concurrent: Auto\n").encode(),
    ],
)
def test_a_file_as_people_write_it_means_the_same(workspace, data):
    (workspace / "clean.yaml").write_text(CLEAN, encoding="utf-8")
    (workspace / "typed.yaml").write_bytes(data)
    clean, typed = (load_config(workspace / name) for name in ("clean.yaml", "typed.yaml"))
    assert check(typed) == check(clean) and check(typed)["halrp"].recipe["lr"] == 0.001
    assert (typed.name, typed.sweep.seeds, typed.sweep.fractions, typed.run) == ("é", [3], [1.0], clean.run)


def test_set_overrides_the_file_and_a_methods_own_value_overrides_train(workspace):
    (workspace / "p.yaml").write_text("train: {epochs: 5, lr: 0.1}\nmethods: {a.1: {method: halrp, epochs: 7}}")
    config = load_config(workspace / "p.yaml", ["train.epochs=6", "sweep.methods=[stl,a.1]", "methods.a.1.alpha=0.5"])
    stl, variant = check(config).values()
    assert (stl.recipe["epochs"], variant.recipe["epochs"], variant.recipe["lr"]) == (6, 7, 0.1)
    assert variant.changed == {"epochs": 7, "lr": 0.1, "alpha": 0.5}


def test_changing_only_the_benchmark_gives_the_papers_settings():
    def settings(benchmark):
        setup = check(load_config(None, [f"data.benchmark={benchmark}"]))["halrp"]
        values = setup.recipe | setup.settings
        return [
            values[key] for key in ("epochs", "batch_size", "lr", "weight_decay", "l1", "max_increment", "max_rank")
        ]

    assert settings("cifar100-split") == [20, 128, 1e-3, 1e-4, 1e-4, 0.2, 100]
    assert settings("pmnist") == [12, 128, 1e-3, 1e-3, 1e-6, 0.6, 100]


def grid(config):
    sweep = config.sweep
    return config.name, sweep.methods, sweep.orders, sweep.seeds, sweep.fractions, config.train["recipe"]


@pytest.mark.parametrize("file", [None, ROOT / "params.yaml"])
def test_the_defaults_follow_the_data_and_the_users_values_win(file):
    def load(*assignments):
        config = validate(read_values(file, assignments))
        assert validate(config.model_dump(mode="json")) == config
        return config

    papers_grid = (["A", "B", "C"], [0, 1], [0.25, 1.0], "paper")
    assert grid(load()) == ("demo", ["halrp_plus", "halrp", "stl"], *papers_grid)
    assert grid(load("data.benchmark=pmnist")) == ("pmnist", ["halrp", "stl"], *papers_grid)
    own = load("data.path=photos", "data.classes_per_task=2")
    assert grid(own) == ("custom", ["halrp_plus"], ["A"], [0], [1.0], "best")
    assert (own.data.benchmark, model_name(own)) == ("custom", "lenet_adaptive")
    chosen = load("Data.Path=photos", "name=pets", "sweep.seeds=[0,1]", "SWEEP.Methods=stl", "train.recipe=paper")
    assert grid(chosen) == ("pets", ["stl"], ["A"], [0, 1], [1.0], "paper")
