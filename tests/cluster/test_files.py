"""The files in cluster/, against the schemas and linters that can be installed anywhere."""

import json
import shutil
import subprocess
from importlib.metadata import version
from importlib.resources import files

import jsonschema
import pytest
from ruamel.yaml import YAML

from tests.sweeps import ROOT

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
