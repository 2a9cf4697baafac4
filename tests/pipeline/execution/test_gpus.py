"""On stand-ins for what torch says of a machine's GPUs."""

import warnings

import pytest
import torch

from halrp.errors import InputError
from pipeline.execution.gpus import usable_gpus

OLD_DRIVER = "CUDA initialization: The NVIDIA driver on your system is too old"


@pytest.fixture
def machine(monkeypatch):
    def install(capabilities, driver_works=True):
        def is_available():
            if not driver_works:
                warnings.warn(OLD_DRIVER, stacklevel=1)
            return driver_works and bool(capabilities)

        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "is_available", is_available)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_100", "compute_120"])
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: f"card {index}")

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return install


def test_gpus_behind_an_old_driver_do_not_count(machine, capsys):
    machine([(9, 0)] * 2, driver_works=False)
    assert usable_gpus("auto") == [] and OLD_DRIVER in capsys.readouterr().out
    with pytest.raises(InputError, match=OLD_DRIVER):
        usable_gpus("cuda")


def test_a_card_that_torch_has_no_kernels_for_is_left_out(machine, monkeypatch, capsys):
    machine([(6, 1), (7, 5), (12, 1)])
    assert usable_gpus("auto") == ["1", "2"] and "no kernels for card 0" in capsys.readouterr().out
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,GPU-5e1f,7")
    assert usable_gpus("cuda") == ["GPU-5e1f", "7"] and usable_gpus("cpu") == []


def test_a_machine_without_gpus_says_nothing_of_them(machine, capsys):
    machine([])
    assert usable_gpus("auto") == [] and not capsys.readouterr().out
