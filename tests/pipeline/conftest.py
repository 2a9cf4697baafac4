import sys

import pytest

from pipeline.worker.sharing import loaded_code


@pytest.fixture(scope="session")
def prepared_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("prepared")


@pytest.fixture
def workspace(tmp_path, monkeypatch, prepared_folder):
    """An empty current folder, from which a user's modules can be imported for the length of the test."""
    (tmp_path / ".work").mkdir()
    (tmp_path / ".work/prepared").symlink_to(prepared_folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
    loaded_code.cache_clear()  # the next test may have other code under the same names
