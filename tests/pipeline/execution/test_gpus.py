"""On stand-ins for what torch says of a machine's GPUs."""

import warnings

import pytest
import torch

from halrp.errors import InputError
from halrp.recipes import concrete_precision
from pipeline.config.loading import validate
from pipeline.config.setups import make_setups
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


def planned_precision(run=None, **train):
    config = validate({"sweep": {"methods": "stl"}, "train": {"recipe": "best"} | train, "run": run or {}})
    return make_setups(config)["stl"].recipe["precision"]


@pytest.mark.parametrize(
    ("capabilities", "cpu_flags", "run", "expected"),
    [
        ([(8, 0), (9, 0)], "avx2", {}, "bfloat16"),
        ([(9, 0), (7, 5)], "amx_bf16", {}, "float32"),
        ([(9, 0)], "avx2", {"device": "cpu"}, "float32"),
        ([(9, 0)], "avx2", {"gpus_per_trial": 0}, "float32"),
        ([(7, 5)], "amx_bf16", {"device": "cpu"}, "bfloat16"),
        ([], "amx_bf16", {}, "bfloat16"),
        ([], "amx_bf16", {"device": "cuda"}, "float32"),
    ],
)
def test_auto_is_bfloat16_if_all_that_a_trial_may_get_has_it(
    machine, monkeypatch, capabilities, cpu_flags, run, expected
):
    machine(capabilities)
    monkeypatch.setattr("halrp.training.hardware.cpu_info", lambda: {"flags": cpu_flags})
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    assert planned_precision(run) == planned_precision(run, recipe="paper", precision="auto") == expected


def test_the_drivers_gpu_does_not_choose_a_clusters_precision(machine, monkeypatch):
    machine([(9, 0)])
    monkeypatch.setenv("RAY_ADDRESS", "auto")
    assert planned_precision() == "float32" and planned_precision(precision="bfloat16") == "bfloat16"


def test_one_named_gpu_decides_alone(machine):
    machine([(7, 5), (8, 6)])
    assert [concrete_precision("auto", name) for name in ("cuda:0", "cuda:1")] == ["float32", "bfloat16"]
