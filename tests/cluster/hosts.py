"""Separate hosts on one machine. Each has its own network, processes, name and home folder, and no route out."""

import secrets
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psutil

from tests.sweeps import environment, finish, wait_for

NAMES = ["head", "node1", "node2", "node3", "services", "laptop"]
ADDRESSES = {name: f"10.77.0.{index}" for index, name in enumerate(NAMES, start=1)}
UNSHARE = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]


def available():
    return shutil.which("ip") and subprocess.run([*UNSHARE, "true"], capture_output=True).returncode == 0


class Host:
    def __init__(self, network, name):
        self.network, self.name = network, name
        self.disk = network.folder / "disks" / name  # what the host sees as `network.home`
        self.disk.mkdir(parents=True)
        self.keeper = subprocess.Popen([*UNSHARE, "bash", "-c", "while sleep 1; do :; done"])
        self.pid = wait_for(lambda: psutil.Process(self.keeper.pid).children(recursive=True)[1:])[0].ppid()
        self.processes = []
        folder = network.folder
        self.shell(
            f"hostname {name} && ip link set lo up && mount --bind {folder}/hosts /etc/hosts && "
            f"mount --bind {self.disk} {network.home} && mount -t tmpfs none {folder}/disks"
        )

    def start(self, *command, folder="", log=None):
        home = self.network.home
        enter = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--uts", "--pid"]
        process = subprocess.Popen(
            [*enter, "env", f"--chdir={home / folder}", *command],
            env=environment(HOME=str(home), RAY_TMPDIR=str(home), **self.network.variables),
            stdout=self.network.exits.enter_context((self.disk / log).open("a")) if log else subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.processes.append(process)
        return process

    def run(self, *command, folder="", status=0):
        return finish(self.start(*command, folder=folder), status)

    def shell(self, script):
        return self.run("sh", "-ec", script)

    def wait_for_port(self, port, process):
        wait_for(lambda: self.shell(f"ss -Hltn sport = :{port}"), process)

    def kill(self):
        """As a power cut does: every process of the host ends at once."""
        self.keeper.kill()
        for process in (self.keeper, *self.processes):
            process.kill()
            process.wait()


class Network:
    def __init__(self):
        self.exits = ExitStack()
        self.folder = Path(
            self.exits.enter_context(tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True))
        )
        self.home = self.folder / "home"
        self.home.mkdir()
        lines = [f"{address} {name}\n" for name, address in ADDRESSES.items()]
        (self.folder / "hosts").write_text("".join(["127.0.0.1 localhost\n", *lines]))
        self.variables = {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(20),
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": f"http://{ADDRESSES['services']}:9000",
            "HF_HUB_OFFLINE": "1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.switch = self._boot("switch")
        self.switch.shell("ip link add bridge0 type bridge && ip link set bridge0 up")

    def _boot(self, name):
        host = Host(self, name)
        self.exits.callback(host.kill)
        return host

    def add(self, name):
        host = self._boot(name)
        cable = f"ip link add {name} type veth peer name eth0 netns {host.pid} && ip link set {name} master bridge0 up"
        subprocess.run(["nsenter", f"--target={self.switch.pid}", "--net", "sh", "-ec", cable], check=True)
        host.shell(f"ip address add {ADDRESSES[name]}/24 dev eth0 && ip link set eth0 up")
        assert host.shell("ip route").split()[:3] == ["10.77.0.0/24", "dev", "eth0"]
        return host

    def add_ray_node(self, name, *options):
        host, head = self.add(name), ADDRESSES["head"]
        (host.disk / "ray_bootstrap_config.yaml").write_text("{}")  # keeps a head from probing cloud metadata
        (host.disk / "project").mkdir()
        role = ["--head", f"--dashboard-host={head}"] if name == "head" else [f"--address={head}:6379"]
        common = [f"--node-ip-address={ADDRESSES[name]}", "--object-store-memory=200000000", "--block"]
        process = host.start("ray", "start", *role, *common, *options, folder="project", log="ray.log")
        wait_for(lambda: "Ray runtime started" in (host.disk / "ray.log").read_text(), process)
        return host
