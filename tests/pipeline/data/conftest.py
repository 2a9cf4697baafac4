import socket

import pytest
from huggingface_hub import constants

from pipeline.data import download


@pytest.fixture(autouse=True)
def offline(workspace, monkeypatch):
    """A file that a test has not written is never looked for on the internet: these addresses have no scheme."""
    monkeypatch.setenv("HF_ENDPOINT", "hub")
    monkeypatch.setattr(download, "GITHUB", "github")
    monkeypatch.setattr(download, "PAUSES", (0, 0, 0))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)  # or it asks the real Hub about its caller
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(workspace / "hub-cache"))
    look_up = socket.getaddrinfo

    def local_only(host, *arguments, **options):
        if host != "127.0.0.1":
            pytest.fail(f"A test tried to reach {host}")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", local_only)
