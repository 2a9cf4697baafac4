import pytest
from huggingface_hub import constants

from pipeline.data import download


@pytest.fixture(autouse=True)
def offline(workspace, monkeypatch):
    """A file that a test has not written is never looked for on the internet: these addresses have no scheme."""
    monkeypatch.setenv("HF_ENDPOINT", "hub")
    monkeypatch.setattr(constants, "ENDPOINT", "hub")
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(workspace / "hub-cache"))
    monkeypatch.setattr(download, "GITHUB", "github")
    monkeypatch.setattr(download, "PAUSES", (0, 0, 0))
