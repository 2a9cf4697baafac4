import pytest

from pipeline.data import download


@pytest.fixture(autouse=True)
def offline(workspace, monkeypatch):
    """A file that a test has not written is never looked for on the internet: these addresses have no scheme."""
    monkeypatch.setattr(download, "HUB", "hub")
    monkeypatch.setattr(download, "GITHUB", "github")
