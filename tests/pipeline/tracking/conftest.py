import shutil

import pytest

from pipeline.store.trials import Store
from pipeline.tracking.experiments import open_client


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    path = tmp_path_factory.mktemp("mlflow") / "mlflow.db"
    open_client(f"sqlite:///{path}")
    return path


@pytest.fixture
def database(empty_database, workspace):
    return f"sqlite:///{shutil.copy(empty_database, workspace)}"


@pytest.fixture
def store(workspace):
    return Store(str(workspace / ".store"))
