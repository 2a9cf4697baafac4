import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

untimed = settings(deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.register_profile("quick", untimed, max_examples=25, derandomize=True, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    """The longest file starts first, so that no worker is left alone with it at the end."""
    items.sort(key=lambda item: item.path.name != "test_project.py")


@pytest.fixture(scope="session")
def real_data():
    """A `data.root` that holds the published files."""
    root = os.environ.get("HALRP_TEST_DATA")
    if not root or not Path(root).is_dir():
        pytest.skip("HALRP_TEST_DATA does not name a folder with the real data")
    return Path(root).resolve()
