"""`halrp ui`: MLflow's web interface on the store that sweeps write to."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import webbrowser
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from urllib.parse import urlencode

import psutil

from halrp.errors import InputError
from pipeline.console import console, redact
from pipeline.tracking.mirror import ENVIRONMENT, VIEW, database_file

HOST, PORT = "127.0.0.1", 5000
START_SECONDS = 180


def _free_port(wanted: int | None) -> int:
    """Without a wish, the usual port or else any."""
    for port in [wanted] if wanted else [PORT, 0]:
        with suppress(OSError), socket.create_server((HOST, port)) as probe:
            return int(probe.getsockname()[1])
    raise InputError(f"--port: {wanted} is taken, or not allowed.")


def _stop(process: "subprocess.Popen[bytes]") -> None:
    """MLflow's command serves from a child process."""
    with suppress(psutil.Error):
        children = psutil.Process(process.pid).children(recursive=True)
        for child in children:
            child.terminate()
        for child in psutil.wait_procs(children, timeout=5)[1]:
            child.kill()
    process.terminate()
    process.wait()


@contextmanager
def _server(uri: str, port: int) -> Iterator["subprocess.Popen[bytes]"]:
    command = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1"]
    command += ["--no-serve-artifacts", "--uvicorn-opts", "--log-level warning"]
    settings = {
        "MLFLOW_BACKEND_STORE_URI": uri,  # not an argument, where other users could read its password
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    with tempfile.TemporaryFile() as log:  # shown only if it fails: a sound server also prints tracebacks
        process = subprocess.Popen(command, env=os.environ | ENVIRONMENT | settings, stdout=log, stderr=log)
        try:
            yield process
        except ChildProcessError as error:
            log.seek(0)
            raise OSError(f"{error}\n{redact(log.read().decode(errors='replace'))[-1500:]}") from None
        finally:
            _stop(process)


def _page(process: "subprocess.Popen[bytes]", port: int, experiment: str) -> str:
    """Wait for the server. Returns the address of the experiment's runs, or of the list of all if it has none."""
    deadline, query = time.monotonic() + START_SECONDS, urlencode({"experiment_name": experiment})
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), closing(HTTPConnection(HOST, port, timeout=START_SECONDS)) as connection:
            connection.request("GET", f"/api/2.0/mlflow/experiments/get-by-name?{query}")
            answer, page = connection.getresponse(), f"http://{HOST}:{port}/#/experiments"
            if answer.status != 200:
                return page
            identity = json.load(answer)["experiment"]["experiment_id"]
            return f"{page}/{identity}/runs?workflowType=machine_learning&viewStateShareKey={VIEW}"
        time.sleep(0.2)
    raise ChildProcessError("MLflow's server did not start.")


def serve(uri: str, experiment: str, port: int | None, browser: bool) -> None:
    if uri.startswith(("http://", "https://", "databricks")):
        return console.print(redact(f"The runs are on a server of their own, in experiment {experiment!r}: {uri}"))
    if (path := database_file(uri)) and not path.is_file():
        raise InputError(f"{path} does not exist. `halrp run` writes it, and `halrp sync` rebuilds it from the store.")
    port = _free_port(port)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    console.print(redact(f"Starting MLflow on {uri}"))
    with suppress(KeyboardInterrupt), _server(uri, port) as process:
        page = _page(process, port, experiment)
        console.print(f"Open {page}\nCtrl-C stops it.")
        if browser:
            webbrowser.open(page)
        if process.wait():
            raise ChildProcessError(f"MLflow's server stopped with status {process.returncode}.")
