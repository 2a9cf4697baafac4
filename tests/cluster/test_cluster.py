"""Sweeps on a real Ray cluster of separate hosts, with an S3 server and an MLflow server."""

import re
import shlex
from types import SimpleNamespace

import pytest

from benchmarks.checkout import copy_stages
from pipeline.tracking.location import ENVIRONMENT
from tests.cluster.hosts import ADDRESSES, Network, available
from tests.sweeps import (
    Marks,
    assert_one_finished_run_per_trial,
    assert_same_results,
    finish,
    run,
    table,
    wait_for,
)

pytestmark = [
    pytest.mark.stack,
    pytest.mark.skipif(not available(), reason="needs iproute2 and the right to make namespaces"),
]

JOBS = f"http://{ADDRESSES['head']}:8265"
MLFLOW = f"http://{ADDRESSES['services']}:5000"
SUBMIT = "ray", "job", "submit", "--address", JOBS
SWEEP = "--", "python", "-m", "pipeline.sweep"


@pytest.fixture(scope="module")
def marks(tmp_path_factory):
    return Marks(tmp_path_factory.mktemp("marks"))


@pytest.fixture(scope="module")
def local(tmp_path_factory, marks):
    folder = marks.project(tmp_path_factory.mktemp("local"))
    run(folder, "halrp", "run")
    return folder / "results"


@pytest.fixture(scope="module")
def cluster(marks, local):
    """A head without GPUs and two nodes with four logical GPUs each."""
    network = Network()
    with network.exits:
        hosts = {"head": network.add_ray_node("head", "--num-cpus=0")}
        hosts |= {name: network.add_ray_node(name, "--num-cpus=1", "--num-gpus=4") for name in ("node1", "node2")}
        hosts["laptop"] = network.add("laptop")
        for name in ("head", "laptop"):
            marks.project(hosts[name].disk / "project")
        yield SimpleNamespace(network=network, **hosts)


def fetch(cluster, log, out):
    command = re.search(r"To copy them to your machine: (.*)", log)[1].replace("<as for ray job submit>", JOBS)
    cluster.laptop.run(*shlex.split(command), "--out", out)
    return cluster.laptop.disk / out


def test_a_job_puts_trials_on_all_eight_gpus(cluster, marks):
    marks.reset(hold=1)
    grid = "--set", "sweep.methods=watched", "--set", "sweep.seeds=[1,2]", "--set", "data.tasks=2"
    job = cluster.laptop.start(*SUBMIT, *SWEEP, *grid)
    wait_for(lambda: len(marks.started(1)) == 8, job)
    marks.reset()
    resources = table(fetch(cluster, finish(job), "gpus"), "resources")
    assert set(zip(resources["host"], resources["gpu"], strict=True)) == {(f"node{n}", g) for n in "12" for g in "0123"}
    assert set(resources["gpu_share"]) == {1} and not (cluster.node1.disk / "project/.store").exists()


def test_a_job_with_a_working_dir_gives_the_results_of_a_local_run(cluster, marks, local):
    marks.reset()
    log = cluster.laptop.run(*SUBMIT, "--working-dir", ".", *SWEEP, "--set", "run.device=cpu", folder="project")
    assert_same_results(fetch(cluster, log, "fetched"), local)
    assert f"Results: {cluster.network.home}/halrp/results/" in log
    assert len(set(marks.started(0))) == 2  # one worker on each node, reused
    assert_one_finished_run_per_trial(cluster.head.disk / "halrp/mlflow.db", local)


def test_dvc_repro_against_the_cluster(cluster, marks, local):
    marks.reset()
    folder = marks.project(cluster.head.disk / "checkout")
    (folder / "params.yaml").write_text((folder / "params.yaml").read_text() + "run: {device: cpu}\n")
    copy_stages(folder)
    cluster.head.run("env", "RAY_ADDRESS=auto", "dvc", "repro", folder="checkout")
    assert_same_results(folder / "results", local)
    assert {host for host, _ in marks.started(0)} == {"node1", "node2"}


def test_nodes_without_network_or_cache_train_a_model_from_the_heads_cache(cluster):
    transformers = pytest.importorskip("transformers")
    commit = "5" * 40
    repository = cluster.head.disk / ".cache/huggingface/hub/models--lab--tiny"
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.ViTModel(transformers.ViTConfig(image_size=28, patch_size=14, **sizes))
    model.save_pretrained(repository / "snapshots" / commit)
    for name in ("preprocessor_config.json", "processor_config.json"):  # as the cache notes files that the Hub lacks
        (repository / ".no_exist" / commit).mkdir(parents=True, exist_ok=True)
        (repository / ".no_exist" / commit / name).touch()
    grid = "{methods: probe, orders: A, seeds: 0, fractions: 0.02}"
    params = f"{{model: 'hf:lab/tiny@{commit}', data: {{tasks: 2}}, sweep: {grid}, run: {{device: cpu}}}}"
    (cluster.head.disk / "hub").mkdir()
    (cluster.head.disk / "hub/params.yaml").write_text(params)
    cluster.head.run("env", "RAY_ADDRESS=auto", "halrp", "run", folder="hub")
    (host,) = set(table(cluster.head.disk / "hub/results", "resources")["host"])
    assert host in ("node1", "node2") and not list(getattr(cluster, host).disk.glob(".cache/huggingface/hub/*"))


def start_mlflow(services):
    variables = [f"{key}={value}" for key, value in ENVIRONMENT.items()] + ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false"]
    options = "--backend-store-uri", "sqlite:///mlflow.db", "--host", ADDRESSES["services"], "--workers", "1"
    services.wait_for_port(5000, services.start("env", *variables, "mlflow", "server", *options, log="mlflow.log"))


def test_faults_in_mid_sweep_change_no_result(cluster, marks, local):
    network, laptop = cluster.network, cluster.laptop
    services = network.add("services")
    services.wait_for_port(9000, services.start("moto_server", "-H", ADDRESSES["services"], "-p", "9000", log="s3.log"))
    services.run("python", "-c", "import boto3; boto3.client('s3').create_bucket(Bucket='lab')")
    start_mlflow(services)
    settings = ["run.device=cpu", "run.store=s3://lab/store", f"run.tracking_uri={MLFLOW}"]
    sweep = *SWEEP, *(word for setting in settings for word in ("--set", setting))
    submit = *SUBMIT, "--working-dir", ".", *sweep, "--out", "s3://lab/results"

    # A store that only the driver can reach is refused before any training.
    marks.reset()
    elsewhere = "s3://lab/store?endpoint_override=127.0.0.1:9001&scheme=http"
    private_s3 = cluster.head.start("moto_server", "-H", "127.0.0.1", "-p", "9001", log="s3.log")
    cluster.head.wait_for_port(9001, private_s3)
    create = "import boto3; boto3.client('s3', endpoint_url='http://127.0.0.1:9001').create_bucket(Bucket='lab')"
    cluster.head.run("python", "-c", create)
    refused = laptop.run(*SUBMIT, *SWEEP, "--set", f"run.store={elsewhere}", status=1)
    assert "cannot use the store" in refused and "Give every node" in refused and not marks.started(0)

    marks.reset(hold=1)
    job = laptop.start(*submit, folder="project")
    wait_for(lambda: len(marks.started(1)) == 2, job)
    wait_for(lambda: "log-batch" in (services.disk / "mlflow.log").read_text(), job)
    services.run("pkill", "-KILL", "-f", "mlflow|uvicorn")
    cluster.node1.run("kill", "-KILL", dict(marks.started(1))["node1"])  # a worker
    wait_for(lambda: len(marks.started(1)) == 3, job)

    marks.reset(hold=2)
    wait_for(lambda: len(marks.started(2)) == 2, job)
    cluster.node2.kill()  # a whole node
    network.add_ray_node("node3", "--num-cpus=1")
    wait_for(lambda: "node3" in dict(marks.started(0) + marks.started(2)), job)

    marks.reset(hold=3)
    wait_for(lambda: len(marks.started(3)) == 2, job)
    cluster.head.run("pkill", "-KILL", "-f", "python -m pipeline.sweep")  # the driver
    broken = finish(job, status=1)
    assert "Retrying watched" in broken and "training goes on" in broken

    marks.reset()
    log = laptop.run(*submit, folder="project")
    assert len(marks.started(0)) <= 2 and "halrp sync" in log  # of the four, two had reached their last task
    results = fetch(cluster, log, "after-faults")
    assert_same_results(results, local)
    assert re.search(
        r"demo +pmnist-5k +\S+ \S+ +8 +0 +0 +0", laptop.run("halrp", "status", "--store", "s3://lab/store")
    )

    start_mlflow(services)
    for _ in range(2):
        laptop.run("halrp", "sync", "--store", "s3://lab/store", "--tracking-uri", MLFLOW)
    assert_one_finished_run_per_trial(services.disk / "mlflow.db", results)

    copy = "import pyarrow.fs as f; f.copy_files('s3://lab/store', 'copy')"
    laptop.shell(f"mkdir copy && python -c {shlex.quote(copy)}")
    kept = [services.disk / "mlflow.db", *(laptop.disk / "copy").rglob("*.json")]
    assert len(kept) > 16
    for secret in (network.variables["RAY_AUTH_TOKEN"], network.variables["AWS_SECRET_ACCESS_KEY"]):
        assert secret not in broken + log and not any(secret.encode() in path.read_bytes() for path in kept)
