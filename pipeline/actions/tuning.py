"""Search a method's settings by successive halving on validation accuracy.

Candidates are drawn by Ray Tune and run as ordinary trials, so a search resumes and survives faults as a sweep does.
"""

import io
import itertools
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from ruamel.yaml import YAML

from halrp.errors import InputError
from pipeline import workspace
from pipeline.config.schema import Config
from pipeline.config.setups import make_setup, validation_share, variants
from pipeline.config.yaml_input import parse_yaml
from pipeline.console import console, print_table
from pipeline.execution import driver
from pipeline.execution.queue import Job
from pipeline.experiment import Experiment, check
from pipeline.plan import Trial
from pipeline.results.records import val_acc
from pipeline.store.files import open_files

KEPT = 3  # one candidate in this many goes on to the next round, which has this many times the budget
MAX_CANDIDATES = 1000
DEFAULT_SAMPLES = 16
LEAST_TASKS = 3  # a first task shows none of a method's own settings, and a second hardly any forgetting


def _parse_space(text: str) -> tuple[str, Any]:
    """(setting, a list of values or a Ray Tune domain)"""
    from ray import tune

    key, _, space = (part.strip() for part in text.partition("="))
    if match := re.fullmatch(r"(uniform|log|int)\((.*),(.*)\)", space, re.IGNORECASE):
        try:
            kind = match[1].lower()
            low, high = (int(bound) if kind == "int" else float(bound) for bound in match.groups()[1:])
            if not low < high < math.inf:
                raise ValueError("the bounds must rise")
            if kind == "int":
                return key, tune.randint(int(low), int(high) + 1)
            return key, (tune.loguniform if kind == "log" else tune.uniform)(low, high)
        except ValueError as error:
            raise InputError(f"--space {text}: {error}") from None
    if isinstance(values := parse_yaml(space, f"--space {key}"), list) and values:
        return key, values
    raise InputError(f"--space {text}: write KEY=[a,b,c], or KEY=uniform(low,high), log(low,high) or int(low,high).")


def candidates(spaces: Iterable[str], samples: int | None) -> list[dict[str, Any]]:
    """The same ones every time, so that a search can be resumed."""
    from ray import tune

    domains = dict(map(_parse_space, spaces))
    if all(isinstance(values, list) for values in domains.values()):
        size = math.prod(map(len, domains.values()))
        if size <= (samples or MAX_CANDIDATES):
            return [dict(zip(domains, values, strict=True)) for values in itertools.product(*domains.values())]
    domains = {key: tune.choice(each) if isinstance(each, list) else each for key, each in domains.items()}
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


def _search(experiment: Experiment) -> dict[str, tuple[int, float]]:
    """By candidate: (the last round that it finished, its score then). One that fails is out."""
    plan, store = experiment.plan, experiment.store
    trials = {name: [trial for trial in plan.trials if trial.method == name] for name in plan.setups}
    alive, scores = list(trials), dict[str, tuple[int, float]]()
    rounds = budgets(len(alive), min(map(len, trials.values())), len(plan.tasks))
    with driver.start(experiment.inputs(), experiment.config.run, store, experiment.user_files()) as ray:
        for number, budget in enumerate(rounds, start=1):
            console.print(f"Round {number} of {len(rounds)}: {len(alive)} candidates, {budget} tasks learned by each.")
            jobs = {name: _jobs(trials[name], budget, len(plan.tasks)) for name in alive}
            todo = {job.trial.key: job for job in itertools.chain(*jobs.values())}
            todo = {key: job for key, job in todo.items() if len(store.steps(key)) < (job.until or 0)}
            failed = {trial.key for trial in ray.train(list(todo.values()))} if todo else set()
            alive = [name for name in alive if not any(job.trial.key in failed for job in jobs[name])]
            for name in alive:
                values = [val_acc(store.steps(job.trial.key)[(job.until or 0) - 1]) for job in jobs[name]]
                if None in values:
                    raise InputError("sweep.fractions: too small to leave any validation data to tune on.")
                scores[name] = number, fmean(value for value in values if value is not None)
            alive = sorted(alive, key=lambda name: -scores[name][1])[: math.ceil(len(alive) / KEPT)]
    for trial in plan.trials:
        store.discard_work(trial.key)
    if not alive:
        raise InputError("Every candidate that was left failed.")
    return scores


def tune(
    config: Config, values: Mapping[str, Any], method: str, spaces: Iterable[str], samples: int | None, out: Path
) -> None:
    """`values` are the user's settings as given, which `out` repeats with the winner's added."""
    config = config.model_copy(update={"sweep": config.sweep.model_copy(update={"methods": [method]})})
    (name,) = check(config)
    implementation, fixed = variants(config)[name]
    if not validation_share(config):
        raise InputError("train.validation: 0 leaves no data to tune on.")
    tried = {", ".join(f"{k}={v}" for k, v in each.items()): fixed | each for each in candidates(spaces, samples)}
    setups = {label: make_setup(config, name, implementation, settings) for label, settings in tried.items()}
    scores = _search(Experiment.create(config, setups=setups))
    ranking = sorted(scores, key=lambda label: scores[label], reverse=True)
    print_table(
        ["settings", "round", "val ACC"], [[each, str(scores[each][0]), f"{scores[each][1]:.2f}"] for each in ranking]
    )

    best = ({"method": implementation} if name != implementation else {}) | tried[ranking[0]]
    others = {key: entry for key, entry in config.methods.items() if key.casefold() != name.casefold()}
    text, yaml = io.BytesIO(), YAML()
    yaml.dump(
        {key: value for key, value in values.items() if key.lower() != "methods"} | {"methods": others | {name: best}},
        text,
    )
    target = Path(workspace.output(str(out)))
    open_files(str(target.parent)).write(target.name, text.getvalue(), durable=True)
    console.print(f"Best: {ranking[0]}\nWrote {target}")
