"""Check and time halrp on a GPU within 8 minutes, and print one table for a bug report.

    python -m benchmarks.gpu_check [--device cuda] [--only CHECK...] [--quick]

It needs only torch, numpy and safetensors. Each check runs in a process of its own, since a CUDA error spoils the
process that meets it.
"""

import argparse
import json
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from benchmarks.trainer import CASES, measure, plain_step, seconds
from halrp import Examples, Method, Task, Trainer
from halrp.contract import Contract
from halrp.kernels.processor import cpu_info
from halrp.recipes import preset, resolve
from halrp.registry import built_in, find_method, find_model
from halrp.settings import Recipe
from halrp.training.hardware import pick_device

Row = tuple[str, str, str]  # what was checked; "ok", "FAILED" or "" for a measurement; what was seen

_MARK = "row:"
_LOGIT_TOLERANCE = 1e-3  # of the largest logit: TF32 would be off by more
_BFLOAT16_TOLERANCE = 0.03  # of a loss
_TRIAL_CASE = next(case for case in CASES if case.benchmark == "cifar100")


@dataclass(frozen=True)
class Options:
    device: torch.device
    quick: bool  # a little of everything, to see that the check itself works


def _verdict(passed: bool) -> str:
    return "ok" if passed else "FAILED"


def _trained(name: str, device: torch.device, steps: int = 2, **settings: Any) -> tuple[Method, list[Task]]:
    """On the contract suite's small tasks."""
    pretrained = settings.pop("pretrained", False)
    contract = Contract(name, settings=settings, pretrained=pretrained)
    trainer = Trainer(
        contract.make_body, contract.shape, contract.recipe, device=device, pretrained=pretrained, identify=True
    )
    method = contract.kind(trainer, contract.settings)
    method.stream = contract.tasks
    for task in contract.tasks[:steps]:
        method.step(task)
    return method, contract.tasks[:steps]


def _logits(method: Method, task: Task) -> torch.Tensor:
    assert task.val is not None
    return method.logits(task.name, task.val)[0].cpu()


def _accuracy(method: Method, task: Task) -> float:
    assert task.val is not None
    return 100 * float((_logits(method, task).argmax(1) == task.val.labels).float().mean())


def _each_method(options: Options, check: Callable[..., tuple[bool, str]], title: str) -> Iterator[Row]:
    names = ["halrp_plus"] if options.quick else built_in("methods")
    cases: list[tuple[str, dict[str, Any]]] = [(name, {}) for name in names]
    for name, settings in [*cases, ("halrp_plus", {"pretrained": True})]:
        label = f"{title}: {name}" + (" on a pretrained base" if settings else "")
        try:
            passed, seen = check(name, **settings)
        except Exception as error:
            passed, seen = False, f"{type(error).__name__}: {error}"
        yield label, _verdict(passed), seen


def against_the_cpu(options: Options) -> Iterator[Row]:
    """The devices draw different random numbers, so the CPU scores the device's tensors, and trains beside it."""

    def check(name: str, **settings: Any) -> tuple[bool, str]:
        method, tasks = _trained(name, options.device, **settings)
        on_cpu, _ = _trained(name, torch.device("cpu"), **settings)
        accuracy = _accuracy(method, tasks[-1])
        expected = _accuracy(on_cpu, tasks[-1])
        on_cpu.restore(method.parts())
        logits = _logits(on_cpu, tasks[-1])
        error = float((_logits(method, tasks[-1]) - logits).abs().max() / logits.abs().max())
        passed = error < _LOGIT_TOLERANCE and accuracy >= expected - 25
        return passed, f"{accuracy:.0f}% for the CPU's {expected:.0f}%, logits off by {error:.0e}"

    return _each_method(options, check, "as on the CPU")


def _same_tensors(first: Method, second: Method) -> tuple[bool, str]:
    others = second.parts()
    pairs = [(tensor, others[part][key]) for part, own in first.parts().items() for key, tensor in own.items()]
    differing = sum(not torch.equal(*pair) for pair in pairs)
    return not differing, f"{differing} of {len(pairs)} tensors differ"


def repeats(options: Options) -> Iterator[Row]:
    def check(name: str, **settings: Any) -> tuple[bool, str]:
        return _same_tensors(*(_trained(name, options.device, epochs=2, **settings)[0] for _ in range(2)))

    return _each_method(options, check, "repeats")


def graphs(options: Options) -> Iterator[Row]:
    def check(name: str, **settings: Any) -> tuple[bool, str]:
        runs = (_trained(name, options.device, epochs=3, cuda_graphs=each, **settings) for each in (False, True))
        return _same_tensors(*(method for method, _ in runs))

    if options.device.type != "cuda":
        return iter([("CUDA graphs", "", "not run: they need a GPU")])
    return _each_method(options, check, "CUDA graphs")


def bfloat16(options: Options) -> Iterator[Row]:
    """Training enlarges rounding, so only the first epochs' losses can agree closely. The end must be as good."""

    def check(name: str, **settings: Any) -> tuple[bool, str]:
        exact, tasks = _trained(name, options.device, cuda_graphs=False, **settings)
        rounded, _ = _trained(name, options.device, precision="bfloat16", **settings)
        expected, seen = ((method.trainer.losses or [1.0])[0] for method in (exact, rounded))
        error = abs(seen - expected) / max(abs(expected), 1)
        expected, seen = (_accuracy(method, tasks[-1]) for method in (exact, rounded))
        passed = error < _BFLOAT16_TOLERANCE and seen >= expected - 10
        return passed, f"{seen:.0f}% for float32's {expected:.0f}%, first loss off by {error:.1%}"

    return _each_method(options, check, "bfloat16")


def steps(options: Options) -> Iterator[Row]:
    recipes = {"eager": Recipe(running_statistics="lagging", cuda_graphs=False)}
    if options.device.type == "cuda":
        recipes["graphs"] = replace(recipes["eager"], cuda_graphs=True)
        recipes["graphs, bfloat16"] = replace(recipes["graphs"], precision="bfloat16")
    for case in CASES[:1] if options.quick else [CASES[0], CASES[1], CASES[3], CASES[4]]:
        for name, recipe in recipes.items():
            plain, _, later, _ = measure(case, recipe, options.device, 0.05 if options.quick else 1)
            yield f"step: {case.model}, {name}", "", f"{1e3 * later:.2f} ms, {plain / later:.2f}x plain PyTorch"


def _trial(options: Options) -> tuple[Method, list[Task]]:
    """HALRP under `paper`, with graphs, on noise, in the shape of CIFAR-100 Split at 5%."""
    kind = find_method("halrp")
    chosen: dict[str, Any] = {"cuda_graphs": "auto"} | ({"epochs": 2} if options.quick else {})
    recipe, settings = resolve(kind, preset("paper", "cifar100-split", "lenet", kind), chosen)
    count = 20 if options.quick else 200
    examples = Examples(torch.randint(256, (count, *_TRIAL_CASE.shape), dtype=torch.uint8), torch.arange(count) % 10)
    tasks = [Task(str(index), 10, examples).to(options.device) for index in range(1 if options.quick else 10)]
    trainer = Trainer(find_model("lenet", _TRIAL_CASE.shape), _TRIAL_CASE.shape, recipe, device=options.device)
    return kind(trainer, settings), tasks


def _run_trial(options: Options) -> Method:
    method, tasks = _trial(options)
    for task in tasks:
        method.step(task)
    return method


def _time_a_trial(options: Options) -> None:
    """Warm up, say so, and wait until all processes have."""
    _run_trial(replace(options, quick=True))
    print("ready", flush=True)
    sys.stdin.readline()
    print(seconds(lambda: _run_trial(options), options.device))


def trials(options: Options) -> Iterator[Row]:
    updates = _run_trial(options).trainer.updates
    method, tasks = _trial(options)
    step = plain_step(_TRIAL_CASE, method.trainer.n_features, tasks[0], options.device)
    step()
    plain = 3600 / seconds(lambda: [step() for _ in range(updates)], options.device)
    yield "trials per hour: plain PyTorch", "", f"{plain:.0f}"
    for count in (1,) if options.quick else (1, 2, 4, 8):
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        workers = [subprocess.Popen(_command(options, "trial"), **pipes) for _ in range(count)]
        for worker in workers:
            assert worker.stdout is not None
            worker.stdout.readline()
        for worker in workers:
            print(file=worker.stdin, flush=True)
        rate = 3600 * count / max(float(worker.communicate()[0]) for worker in workers)
        yield f"trials per hour: {count} at once", "", f"{rate:.0f}, {rate / plain:.1f}x plain PyTorch"


CHECKS: dict[str, Callable[[Options], Iterator[Row]]] = {
    "cpu": against_the_cpu,
    "repeats": repeats,
    "graphs": graphs,
    "bfloat16": bfloat16,
    "steps": steps,
    "trials": trials,
}
# The checks that run at the same time, with the seconds that they may take. One that measures time runs alone.
STAGES = {("cpu", "repeats", "graphs", "bfloat16"): 220, ("steps",): 100, ("trials",): 150}


def _command(options: Options, part: str) -> list[str]:
    command = [sys.executable, "-m", "benchmarks.gpu_check", "--device", str(options.device), "--part", part]
    return [*command, "--quick"] if options.quick else command


def _rows_of(options: Options, limit: int, name: str) -> list[Row]:
    """Those that the check's process printed, and one more if it did not reach its end."""
    with subprocess.Popen(
        _command(options, name), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as child:
        try:
            output, _ = child.communicate(timeout=limit)
            problem = output.strip().rpartition("\n")[2] or f"exit status {child.returncode}"
        except subprocess.TimeoutExpired:
            child.kill()
            output, _ = child.communicate()
            problem = f"stopped after {limit} s"
    rows = [tuple(json.loads(line.removeprefix(_MARK))) for line in output.splitlines() if line.startswith(_MARK)]
    return [*rows, (name, "FAILED", problem)] if child.returncode else rows


def _rows_of_all(options: Options, wanted: list[str]) -> Iterator[Row]:
    for stage, limit in STAGES.items():
        names = [name for name in stage if name in wanted]
        with ThreadPoolExecutor(len(stage)) as pool:
            for rows in pool.map(partial(_rows_of, options, limit), names):
                yield from rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=list(CHECKS))
    parser.add_argument("--quick", action="store_true", help="a little of each check; the default without a GPU")
    parser.add_argument("--part", help=argparse.SUPPRESS)
    given = parser.parse_args()
    device = pick_device(given.device)
    options = Options(device, given.quick or device.type != "cuda")
    torch.set_num_threads(1)
    if given.part == "trial":
        return _time_a_trial(options)
    if given.part:
        warnings.simplefilter("ignore")
        for row in CHECKS[given.part](options):
            print(_MARK + json.dumps(row), flush=True)
        return None
    start = time.monotonic()
    rows = list(_rows_of_all(options, given.only))
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else cpu_info().get("model name", "CPU")
    print(f"{hardware} ({device}), torch {torch.__version__}, {time.monotonic() - start:.0f} s\n")
    print("| Check | Result | Seen |\n|---|---|---|")
    for what, result, seen in rows:
        print(f"| {what} | {result} | {' '.join(seen.replace('|', '/').split()):.200} |")
    sys.exit(1 if any(result == "FAILED" for _, result, _ in rows) else 0)


if __name__ == "__main__":
    main()
