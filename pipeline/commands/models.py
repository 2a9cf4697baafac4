"""Commands that use a trained model."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from halrp.errors import InputError
from pipeline.commands.options import Command, chosen_store, reporting, set_option, store_option

if TYPE_CHECKING:
    from halrp.learner import Learner

_PATH = click.Path(path_type=Path)
_task_option = click.option("--task", help="The task's number or name.  [default: the only one]")
_MODEL_OPTIONS = (
    click.option("--file", type=_PATH, help="A saved model, in place of a stored trial."),
    store_option,
    click.option("--trial", metavar="KEY", help="The start of a trial's key, from `halrp status --trials`."),
    click.option("--method", help="Choose the trial by its method,"),
    click.option("--order", help="its order,"),
    click.option("--seed", type=int, help="its seed"),
    click.option("--fraction", type=float, help="and its fraction."),
    click.option("--model", metavar="MODULE:CALLABLE", help="Your own model, if it was trained with one."),
    click.option("--method-class", metavar="MODULE:CLASS", help="Your own method, if it was trained with one."),
)


def _model_options(command: Command) -> Command:
    for option in reversed(_MODEL_OPTIONS):
        command = option(command)
    return command


def _open(options: dict[str, Any], device: str, settings: dict[str, Any] | None = None) -> "Learner":
    from pipeline.actions.choice import Selection, open_learner

    file, model, method = (options.pop(key) for key in ("file", "model", "method_class"))
    if file and (given := [key for key, value in options.items() if value is not None]):
        raise InputError(f"--{given[0]} chooses a stored trial, and cannot go with --file.")
    source = file or (chosen_store(options.pop("store")), Selection(**options))
    return open_learner(source, model, method, device, settings or {})


def _settings(assignments: tuple[str, ...]) -> dict[str, Any]:
    from pipeline.config.yaml_input import parse_yaml

    settings = {}
    for key, equals, text in (assignment.partition("=") for assignment in assignments):
        if not equals:
            raise InputError(f"--set {key}: write it as KEY=VALUE, like epochs=5.")
        settings[key.strip().lower().removeprefix("train.")] = parse_yaml(text, f"--set {key}")
    return settings


@click.command()
@click.argument("images", nargs=-1, required=True, type=_PATH)
@_task_option
@_model_options
@click.option("--top", type=click.IntRange(1), default=3, show_default=True, help="Classes to print for each image.")
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each image, with every class.")
@click.option("--device", default="cpu", show_default=True)
@reporting
def predict(images: tuple[Path, ...], task: str | None, top: int, as_json: bool, device: str, **options: Any) -> None:
    """Classify image files, or the images under folders: print class names and probabilities."""
    from pipeline.actions import choice
    from pipeline.actions import models as actions

    learner = _open(options, device)
    for name, ranked in actions.predict(learner, choice.chosen_task(learner, task), images):
        path, best = click.format_filename(name), [f"{key}\t{value:.6f}" for key, value in ranked.items()][:top]
        click.echo(json.dumps({"image": path, "probabilities": ranked}) if as_json else "\t".join([path, *best]))


@click.command()
@_task_option
@_model_options
@click.option("--out", type=_PATH, required=True, help="The folder to write.")
@reporting
def export(task: str | None, out: Path, **options: Any) -> None:
    """Write one task as an ordinary network that runs without halrp."""
    from pipeline.actions import choice
    from pipeline.actions import models as actions

    learner = _open(options, "cpu")
    actions.export(learner, choice.chosen_task(learner, task), out)
    click.echo(f"Wrote {out}. To use it: python {out / 'predict.py'} IMAGE...")


@click.command()
@click.argument("data", type=_PATH)
@click.option("--task", required=True, help="A name for the new task.")
@_model_options
@set_option
@click.option("--out", type=click.Path(path_type=Path, dir_okay=False), required=True, help="The model to write.")
@click.option("--device", default="auto", show_default=True)
@reporting
def learn(data: Path, task: str, assignments: tuple[str, ...], out: Path, device: str, **options: Any) -> None:
    """Add one task to a trained model, from DATA alone: class folders of images, Parquet or .npz."""
    from pipeline.actions import models as actions

    learner = _open(options, device, _settings(assignments))
    accuracy, tested = actions.learn(learner, task, data, out)
    click.echo(f"Learned {task}: {len(learner.classes(task))} classes, {accuracy:.1f}% on {tested} test images.")
    click.echo(f"Wrote {out}, with the tasks {', '.join(learner.tasks)}.")
