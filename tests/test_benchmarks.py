"""The benchmarks of docs/speed.md still run, at their smallest. No timing is judged."""

import re

import pytest

from tests.sweeps import ROOT, run


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (
            "benchmarks.trainer --only mlp --seconds 0.01 --device cpu",
            r"pmnist-5k/mlp( +[\d.]+){4}( +[\d.]+x){2} +\d+%",
        ),
        ("benchmarks.orchestration planning --trials 100", r"\n1000 trials: planning [\d.]+ s"),
        pytest.param(
            "benchmarks.orchestration overhead --trials 2",
            r"2 trials: .*\nOverhead: [\d.]+ s per trial",
            marks=pytest.mark.stack,
        ),
    ],
)
def test_a_benchmark_prints_its_figures(arguments, expected):
    assert re.search(expected, run(ROOT, "python", "-m", *arguments.split()))
