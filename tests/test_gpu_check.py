"""The GPU check on the CPU, and the settings that a GPU gets."""

import re
import sys

import pytest
import torch

from benchmarks import gpu_check
from halrp import InputError, Learner
from halrp.training.hardware import exact_arithmetic

ON_THE_CPU = gpu_check.Options(torch.device("cpu"), quick=True)


def test_every_check_passes_on_the_cpu():
    rows = [row for check in gpu_check.CHECKS.values() for row in check(ON_THE_CPU)]
    assert [result for _, result, _ in rows if result] == ["ok"] * 6
    assert rows[0][2].endswith("logits off by 0e+00")
    assert re.fullmatch(r"\d+, [\d.]+x plain PyTorch", rows[-1][2])
    assert sum(gpu_check.STAGES.values()) < 8 * 60
    assert [name for stage in gpu_check.STAGES for name in stage] == list(gpu_check.CHECKS)


def test_a_check_that_dies_keeps_its_rows_and_the_others_run(monkeypatch, capsys):
    scripts = {
        "cpu": """import os; print('row:["first", "ok", ""]'); print("illegal access", flush=True); os._exit(9)""",
        "steps": """print('row:["later", "", "3 ms"]')""",
    }
    monkeypatch.setattr(gpu_check, "_command", lambda options, part: [sys.executable, "-c", scripts[part]])
    monkeypatch.setattr(sys, "argv", ["", "--device", "cpu", "--only", *scripts])
    with pytest.raises(SystemExit, match="1"):
        gpu_check.main()
    table = capsys.readouterr().out.splitlines()[-3:]
    assert table == ["| first | ok |  |", "| cpu | FAILED | illegal access |", "| later |  | 3 ms |"]


def test_a_gpu_gets_real_float32_and_repeatable_kernels_for_the_length_of_a_call():
    def settings():
        return torch.backends.cudnn.conv.fp32_precision, torch.are_deterministic_algorithms_enabled()

    before = settings()
    with exact_arithmetic(torch.device("cuda")):
        assert settings() == ("ieee", True)
    assert settings() == before == ("tf32", False)
    assert torch.backends.cudnn.allow_tf32  # torch refuses to say if the settings were left mixed


def test_a_gpu_gets_fused_attention_only_where_that_repeats():
    def is_fused():
        cuda = torch.backends.cuda
        return [cuda.flash_sdp_enabled(), cuda.mem_efficient_sdp_enabled(), cuda.cudnn_sdp_enabled()]

    with exact_arithmetic(torch.device("cuda")):
        assert not any(is_fused()) and torch.is_warn_always_enabled()
    assert all(is_fused()) and not torch.is_warn_always_enabled()
    torch.use_deterministic_algorithms(True)  # the user's own, strict choice
    try:
        with exact_arithmetic(torch.device("cuda")):
            assert all(is_fused())
    finally:
        torch.use_deterministic_algorithms(False)


def test_a_device_without_seeding_is_refused():
    with pytest.raises(InputError, match="'mps' is not supported"):
        Learner("mlp", device="mps")
