"""Commands that use a trained model."""

from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pipeline.commands.options import PATH, Command, force_option, reporting, set_option, store_option

if TYPE_CHECKING:
    from pipeline.actions.models.choice import Choice

_FILE = click.Path(path_type=Path, dir_okay=False)
_LABELS = ("sweep", "method", "order", "seed", "fraction")
_TRIAL_OPTIONS = (
    store_option,
    click.option("--trial", metavar="KEY", help="The start of a trial's key, from `halrp status --trials`."),
    click.option("--sweep", metavar="ID|NAME", help="Choose the trial by its sweep,"),
    click.option("--method", help="its method,"),
    click.option("--order", help="its order,"),
    click.option("--seed", type=int, help="its seed"),
    click.option("--fraction", type=float, help="and its fraction."),
    click.option("--model", metavar="MODULE:CALLABLE", help="Your own model, if it was trained with one."),
    click.option("--method-class", metavar="MODULE:CLASS", help="Your own method, if it was trained with one."),
)
examples_option = click.option(
    "--with-examples", is_flag=True, help="Also write the training images that the method keeps for replay."
)
file_option = click.option("--file", type=PATH, help="A saved model, in place of a stored trial.")


def choice_options(command: Command) -> Command:
    """The options that choose a model. The command gets them as one argument, `choice`."""

    @wraps(command)
    def wrapper(**options: Any) -> None:
        from pipeline.actions.models.choice import Choice

        labels = {name: options.pop(name) for name in _LABELS}
        named = {name: options.pop(name, None) for name in ("file", "store", "trial", "model", "method_class")}
        command(choice=Choice(labels=labels, **named), **options)

    decorated = reporting(wrapper)
    for option in reversed(_TRIAL_OPTIONS):
        decorated = option(decorated)
    return decorated


@click.command()
@click.argument("images", nargs=-1, required=True, type=PATH)
@click.option("--task", help="The task's number or name.  [default: the classes of all tasks]")
@click.option("--top", type=click.IntRange(1), default=3, show_default=True, help="Classes to print for each image.")
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each image, with every class.")
@click.option("--device", default="cpu", show_default=True)
@file_option
@choice_options
def predict(choice: Choice, images: tuple[Path, ...], task: str | None, top: int, as_json: bool, device: str) -> None:
    """Classify image files, or the images under folders: print class names and probabilities."""
    from pipeline.actions.models import classifying

    for line in classifying.predict(choice, task, images, top, as_json, device):
        click.echo(line)


@click.command()
@click.option("--task", help="The task's number or name.  [default: the only one]")
@click.option(
    "--format",
    "kind",
    type=click.Choice(["torch", "onnx", "peft"], case_sensitive=False),
    default="torch",
    show_default=True,
)
@click.option("--out", type=PATH, default="exported", show_default=True, help="The folder to write.")
@force_option
@file_option
@choice_options
def export(choice: Choice, task: str | None, kind: str, out: Path, force: bool) -> None:
    """Write one task as an ordinary network, or as an adapter for peft, that runs without halrp."""
    from pipeline.actions.models import exporting

    exporting.export(choice, task, kind, out, force)


@click.command()
@click.option("--out", type=_FILE, default="model.safetensors", show_default=True, help="The model to write.")
@click.option("--embed-base", is_flag=True, help="Put a pretrained base into the file, and not only its name.")
@examples_option
@force_option
@file_option
@choice_options
def save(choice: Choice, out: Path, embed_base: bool, with_examples: bool, force: bool) -> None:
    """Save a stored trial as one model file, for `halrp.Learner.load` and --file."""
    from pipeline.actions.models import editing

    editing.save(choice, out, embed_base, with_examples, force)


@click.command()
@click.argument("data", type=PATH)
@click.option("--task", required=True, help="A name for the new task.")
@click.option("--replace", is_flag=True, help="Learn the task of that name anew, from DATA.")
@set_option
@click.option("--out", type=_FILE, required=True, help="The model to write: a new file, or that of --file.")
@examples_option
@click.option("--device", default="auto", show_default=True)
@force_option
@file_option
@choice_options
def learn(
    choice: Choice,
    data: Path,
    task: str,
    replace: bool,
    assignments: tuple[str, ...],
    out: Path,
    with_examples: bool,
    device: str,
    force: bool,
) -> None:
    """Add one task to a trained model, from DATA alone: class folders of images, or any layout of data.path."""
    from pipeline.actions.models import editing

    editing.learn(
        choice, task, data, assignments, out, anew=replace, with_examples=with_examples, device=device, force=force
    )


@click.command()
@click.option("--task", required=True, help="The task's number or name.")
@click.option("--out", type=_FILE, help="The model to write.  [default: that of --file]")
@force_option
@file_option
@choice_options
def forget(choice: Choice, task: str, out: Path | None, force: bool) -> None:
    """Remove one task from a model."""
    from pipeline.actions.models import editing

    editing.forget(choice, task, out, force)


@click.command()
@click.option("--out", metavar="DIR|URI", default="predictions", show_default=True)
@click.option("--device", default="cpu", show_default=True)
@force_option
@choice_options
def predictions(choice: Choice, out: str, device: str, force: bool) -> None:
    """Write what stored trials predict for each test image, and their confusion matrices.

    Without options, those of the sweep that ran last.
    """
    from pipeline.actions.models import predictions

    predictions.write(choice, out, device, force)
