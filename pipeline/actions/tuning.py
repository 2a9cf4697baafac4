"""Search a method's settings by successive halving on validation accuracy.

Candidates are drawn by Ray Tune and run as ordinary trials, so a search resumes and survives faults as a sweep does.
"""

import errno
import io
import itertools
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from ruamel.yaml import YAML

from halrp.errors import InputError
from pipeline.actions.context import announced_config
from pipeline.config.loading import find_file, read_values
from pipeline.config.schema import Config
from pipeline.config.setups import make_setup, validation_share, variants
from pipeline.config.yaml_input import parse_yaml
from pipeline.console import console, print_table
from pipeline.errors import SweepError
from pipeline.execution import driver
from pipeline.execution.queue import Job
from pipeline.experiment import Experiment, check
from pipeline.plan import Trial
from pipeline.results.outputs import OutputFile
from pipeline.results.records import val_acc
from pipeline.store.trials import Store

# isort: split
from ray import tune as ray_tune  # after pipeline.execution, which gives Ray its settings

KEPT = 3  # one candidate in this many goes on to the next round, which has this many times the budget
MAX_CANDIDATES = 1000
DEFAULT_SAMPLES = 16
VALIDATION = 0.2  # is held out where the recipe trains on everything
LEAST_TASKS = 3  # a first task shows none of a method's own settings, and a second hardly any forgetting


def _parse_space(text: str) -> tuple[str, Any]:
    """(setting, a list of values or a Ray Tune domain)"""
    key, _, space = (part.strip() for part in text.partition("="))
    match = re.fullmatch(r"(uniform|log|int)\((.*),(.*)\)", space, re.IGNORECASE)
    if match:
        try:
            kind = match[1].lower()
            low, high = (int(bound) if kind == "int" else float(bound) for bound in match.groups()[1:])
            if not low < high < math.inf:
                raise ValueError("the bounds must rise")
            if kind == "int":
                return key, ray_tune.randint(int(low), int(high) + 1)
            return key, (ray_tune.loguniform if kind == "log" else ray_tune.uniform)(low, high)
        except ValueError as error:
            raise InputError(f"--space {text}: {error}") from None
    values = parse_yaml(space, f"--space {key}")
    if isinstance(values, list) and values:
        return key, values
    raise InputError(f"--space {text}: write KEY=[a,b,c], or KEY=uniform(low,high), log(low,high) or int(low,high).")


def candidates(spaces: Iterable[str], samples: int | None) -> list[dict[str, Any]]:
    """The same ones every time, so that a search can be resumed."""
    domains = dict(map(_parse_space, spaces))
    if all(isinstance(values, list) for values in domains.values()):
        size = math.prod(map(len, domains.values()))
        if size <= (samples or MAX_CANDIDATES):
            return [dict(zip(domains, values, strict=True)) for values in itertools.product(*domains.values())]
    domains = {key: ray_tune.choice(each) if isinstance(each, list) else each for key, each in domains.items()}
    random = np.random.RandomState(0)
    drawn = [
        {key: _short(domain.sample(random_state=random)) for key, domain in domains.items()}
        for _ in range(samples or DEFAULT_SAMPLES)
    ]
    return list({repr(each): each for each in drawn}.values())


def _short(value: Any) -> Any:
    return float(f"{value:.3g}") if isinstance(value, float) else value


def budgets(count: int, trials: int, tasks: int) -> list[int]:
    """The tasks that a candidate has learned, over all its trials, by the end of each round."""
    rounds = range(int(math.log(count, KEPT) + 1e-9), -1, -1)
    return sorted({max(min(LEAST_TASKS, tasks), trials * tasks // KEPT**power) for power in rounds})


def _jobs(trials: list[Trial], budget: int, tasks: int) -> list[Job]:
    whole, rest = divmod(budget, tasks)
    partial = [Job(trials[whole], False, rest)] if rest >= min(LEAST_TASKS, tasks) else []
    return [Job(trial, False, tasks) for trial in trials[:whole]] + partial


def _score(store: Store, jobs: list[Job]) -> float | None:
    """The mean validation accuracy. None if the store lacks a step, as when its disk was full."""
    values = []
    for job in jobs:
        steps = store.steps(job.trial.key)[: job.until]
        if len(steps) != job.until:
            return None
        value = val_acc(steps[-1])
        if value is None:
            raise InputError("sweep.fractions: too small to leave any validation data to tune on.")
        values.append(value)
    return fmean(values)


def _round(ray: driver.Driver, store: Store, jobs: dict[str, list[Job]]) -> dict[str, float]:
    """The scores by candidate. One that diverges or fails is out; a fault of the store stops the search."""
    by_key = {job.trial.key: job for job in itertools.chain(*jobs.values())}
    todo = [job for key, job in by_key.items() if len(store.steps(key)) < (job.until or 0)]
    failures = {trial.key: cause for trial, cause in ray.train(todo).items()} if todo else {}
    scores = {}
    for name, own in jobs.items():
        causes = [failures[job.trial.key] for job in own if job.trial.key in failures]
        score = None if causes else _score(store, own)
        if score is not None:
            scores[name] = score
        elif not causes or any(map(_is_of_storage, causes)):
            cause = causes[0] if causes else "its steps are not in the store"
            raise SweepError(f"The search stopped, since {name} could not be stored: {cause}")
    return scores


def _is_of_storage(cause: str) -> bool:
    return any(os.strerror(code) in cause for code in (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG))


def _search(experiment: Experiment) -> dict[str, tuple[int, float]]:
    """By candidate: (the last round that it finished, its score then)."""
    plan = experiment.plan
    store = experiment.store
    trials = {name: [trial for trial in plan.trials if trial.method == name] for name in plan.setups}
    alive = list(trials)
    reached: dict[str, tuple[int, float]] = {}
    rounds = budgets(len(alive), min(map(len, trials.values())), len(plan.tasks))
    with driver.start(experiment.inputs(), experiment.config.run, store, experiment.user_files()) as ray:
        for number, budget in enumerate(rounds, start=1):
            console.print(f"Round {number} of {len(rounds)}: {len(alive)} candidates, {budget} tasks learned by each.")
            scores = _round(ray, store, {name: _jobs(trials[name], budget, len(plan.tasks)) for name in alive})
            reached |= {name: (number, score) for name, score in scores.items()}
            alive = sorted(scores, key=lambda name: -scores[name])[: math.ceil(len(scores) / KEPT)]
    for trial in plan.trials:
        store.discard_work(trial.key)
    if not alive:
        raise InputError("Every candidate that was left failed.")
    return reached


def config_for_search(config: Config, method: str) -> Config:
    """Of that one method, and with data to validate on."""
    config = config.model_copy(update={"sweep": config.sweep.model_copy(update={"methods": [method]})})
    if validation_share(config):
        return config
    if "validation" in config.train:
        raise InputError("train.validation: 0 leaves no data to tune on.")
    console.print(f"The search holds out {VALIDATION:.0%} of the training data to score on.")
    return config.model_copy(update={"train": config.train | {"validation": VALIDATION}})


def _params_file(values: Mapping[str, Any], config: Config, name: str, best: dict[str, Any]) -> bytes:
    """The user's settings as they were given, with the winner's added."""
    methods = {key: entry for key, entry in config.methods.items() if key.casefold() != name.casefold()}
    others = {key: value for key, value in values.items() if key.lower() != "methods"}
    text = io.BytesIO()
    YAML().dump(others | {"methods": methods | {name: best}}, text)
    return text.getvalue()


def tune(
    params: Path | None,
    assignments: Sequence[str],
    method: str,
    spaces: Iterable[str],
    samples: int | None,
    out: Path,
    force: bool,
) -> None:
    config = config_for_search(announced_config(params, assignments), method)
    values = read_values(find_file(params), assignments)
    names = list(check(config))
    if len(names) > 1 or names[0] not in variants(config):
        raise InputError(f"--method: a list of values makes {method} a grid. Give it one value, or move it to --space.")
    (name,) = names
    implementation, fixed = variants(config)[name]
    tried = {}
    for candidate in candidates(spaces, samples):
        tried[", ".join(f"{key}={value}" for key, value in candidate.items())] = fixed | candidate
    setups = {label: make_setup(config, name, implementation, settings) for label, settings in tried.items()}
    target = OutputFile(out, force)

    reached = _search(Experiment.create(config, setups=setups))
    ranking = sorted(reached, key=lambda label: reached[label], reverse=True)
    rows = [[label, str(reached[label][0]), f"{reached[label][1]:.2f}"] for label in ranking]
    print_table(["settings", "round", "val ACC"], rows)
    console.print(f"Best: {ranking[0]}")
    best = tried[ranking[0]]
    if name != implementation:
        best = {"method": implementation} | best
    target.write(_params_file(values, config, name, best))
    console.print(f"Wrote {target.location}")
