"""The files in cluster/, against the schemas and linters that can be installed anywhere."""

import json
import os
import re
import shutil
import signal
import subprocess
from importlib.metadata import version
from importlib.resources import files

import jsonschema
import pytest
from ruamel.yaml import YAML

from pipeline.tracking.location import prepare_environment
from tests.sweeps import ROOT, finish, start, wait_for

CLUSTER = ROOT / "cluster"


def load(name):
    return YAML(typ="safe").load(CLUSTER / name)


def test_the_launcher_file_fits_rays_schema_and_stays_private():
    config = load("launcher.yaml")
    jsonschema.validate(config, json.loads(files("ray").joinpath("autoscaler/ray-schema.json").read_text()))
    assert config["auth_mode"] == "token" and config["provider"]["use_internal_ips"]
    assert all(node["node_config"]["SecurityGroupIds"] for node in config["available_node_types"].values())
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]


def test_the_ray_job_has_a_token_and_names_this_ray_and_a_real_experiment():
    spec = load("rayjob.yaml")["spec"]
    cluster = spec["rayClusterSpec"]
    assert cluster["authOptions"] == {"mode": "token"} and cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert cluster["rayVersion"] == version("ray")
    assert (CLUSTER / spec["entrypoint"].split()[3]).is_file()


def test_the_mlflow_server_is_published_on_loopback_and_its_database_not_at_all():
    services = load("mlflow.compose.yaml")["services"]
    assert services["mlflow"]["ports"] == ["${MLFLOW_BIND:-127.0.0.1}:5000:5000"]
    assert "ports" not in services["database"]
    assert f"mlflow=={version('mlflow')}" in services["mlflow"]["build"]["dockerfile_inline"]


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck")
def test_shell_scripts_pass_shellcheck():
    checked = subprocess.run(["shellcheck", CLUSTER / "sweep.sbatch", ROOT / ".ci/run"], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


def test_a_browser_on_mlflow_host_may_use_the_server_and_another_site_may_not(monkeypatch):
    """MLflow's own checks, under the options that the compose file gives them."""
    prepare_environment()
    from fastapi import FastAPI
    from fastapi.testclient import TestClient
    from mlflow.server.fastapi_security import init_fastapi_security

    for option in load("mlflow.compose.yaml")["services"]["mlflow"]["command"]:
        if match := re.fullmatch(r"--(allowed-hosts|cors-allowed-origins)=(.*)", option):
            variable = "MLFLOW_SERVER_" + match[1].upper().replace("-", "_")
            monkeypatch.setenv(variable, match[2].replace("${MLFLOW_HOST:-localhost}", "tracking.test"))
    path = "/ajax-api/2.0/mlflow/runs/search"
    application = FastAPI()
    init_fastapi_security(application)
    application.post(path)(lambda: {})
    browser = TestClient(application, base_url="http://tracking.test:5000")  # in this process: it opens no socket
    assert browser.post(path, headers={"Origin": "http://tracking.test:5000"}).status_code == 200
    assert browser.post(path, headers={"Origin": "http://other.test"}).status_code == 403


def test_the_image_has_what_a_gpu_needs_on_gke_and_under_triton():
    image = (CLUSTER / "Dockerfile").read_text()
    assert re.search(r"ENV .*LD_LIBRARY_PATH=/usr/local/nvidia/lib64", image)
    assert {"gcc", "libc6-dev"} <= set(re.search(r"apt-get install .*", image)[0].split())


SLURM_STAND_INS = {
    "scontrol": "echo node1",
    "getent": "echo 127.0.0.1",
    "ray": "exit 0",
    "srun": 'echo "$@" >> steps; exec sleep 300',
    "python": '[ "$1" = -c ] && exit; trap "sleep 0.3; touch cleaned; exit 143" TERM; touch started; '
    "while :; do sleep 0.1; done",
}


def test_the_slurm_script_sizes_ray_by_its_memory_and_lets_the_driver_clean_up(tmp_path):
    programs = tmp_path / ".venv/bin"
    programs.mkdir(parents=True)
    for name, script in SLURM_STAND_INS.items():
        (programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)
    assert "#SBATCH --mem=48G" in (CLUSTER / "sweep.sbatch").read_text()
    slurm = {"JOB_NODELIST": "node[1-2]", "JOB_ID": 7, "CPUS_PER_TASK": 8, "JOB_NUM_NODES": 2, "MEM_PER_NODE": 48 << 10}
    variables = {f"SLURM_{name}": str(value) for name, value in (slurm | {"SUBMIT_DIR": tmp_path}).items()}
    job = start(tmp_path, "bash", CLUSTER / "sweep.sbatch", HOME=str(tmp_path), **variables)
    wait_for(lambda: (tmp_path / "started").exists() and (tmp_path / "steps").read_text().count("\n") == 2, job)
    os.kill(job.pid, signal.SIGTERM)
    job.wait()
    assert (tmp_path / "cleaned").exists()
    finish(job, 143)
    assert (tmp_path / "steps").read_text().count(f"--object-store-memory={12 << 30}") == 2
