"""Commands that show results and look after the store."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from pipeline.commands.options import force_option, params_argument, reporting, store_option, tracking_option
from pipeline.workspace import RESULTS

sources_argument = click.argument("sources", nargs=-1, metavar="[ID|FOLDER|URI]...")
yes_option = click.option("--yes", is_flag=True, help="Do not ask.")


@click.command()
@sources_argument
@store_option
@click.option(
    "--out",
    metavar="DIR|URI",
    help="Where it goes.  [default: the folder itself, report/ID for an id, or report for several]",
)
@force_option
@reporting
def report(sources: tuple[str, ...], store: str | None, out: str | None, force: bool) -> None:
    """Rebuild the report of one or more sweeps, with LaTeX, Markdown, CSV and PDF.

    A sweep is named by its id, from `halrp status`, or by its results folder. One id also gives its Parquet tables.
    """
    from pipeline.actions import context, rebuild

    rebuild.rebuild(sources or [RESULTS], partial(context.chosen_store, store), out, force)


@click.command()
@sources_argument
@store_option
@click.option(
    "--metric",
    default="acc",
    metavar="NAME",
    help="acc, val_acc, task_acc, average_acc, bwt, fwt, mopd or aopd.  [default: acc]",
)
@click.option("--baseline", metavar="NAME", help="Compare each method with this one.  [default: all pairs]")
@click.option("--out", metavar="FILE", help="Also write the table, as .csv, .md or .tex.")
@force_option
@reporting
def compare(
    sources: tuple[str, ...], store: str | None, metric: str, baseline: str | None, out: str | None, force: bool
) -> None:
    """Paired differences between methods, with intervals and p-values that allow for the number of pairs.

    Where sweeps give a method different settings, each is labelled by the difference.
    """
    from pipeline.actions import context, differences

    differences.compare(sources or [RESULTS], partial(context.chosen_store, store), metric, baseline, out, force)


@click.command()
@params_argument
@tracking_option
@click.option("--port", type=click.IntRange(1, 65535), help="On 127.0.0.1.  [default: 5000, or any if that is taken]")
@click.option("--browser/--no-browser", default=None, help="Open the page.  [default: in a terminal]")
@reporting
def ui(params: Path | None, tracking_uri: str | None, port: int | None, browser: bool | None) -> None:
    """Open MLflow's interface on the runs."""
    from pipeline.actions import upkeep

    upkeep.open_ui(params, tracking_uri, port, browser)


@click.group(invoke_without_command=True)
@store_option
@click.pass_context
@reporting
def store(context: click.Context, store: str | None) -> None:
    """Show the store's size by sweep and method, or remove trials from it."""
    context.obj = store
    if context.invoked_subcommand is None:
        from pipeline.actions import housekeeping
        from pipeline.actions.context import chosen_store

        housekeeping.show(chosen_store(store))


def _agreed(yes: bool) -> bool:
    return yes or click.confirm("Go on?")


@store.command()
@click.argument("keys", nargs=-1, metavar="[KEY]...")
@click.option("--sweep", multiple=True, metavar="ID|NAME")
@click.option("--method", multiple=True, metavar="NAME")
@click.option("--order", multiple=True, metavar="NAME")
@click.option("--seed", multiple=True, type=int)
@click.option("--fraction", multiple=True, type=float)
@store_option
@tracking_option
@yes_option
@click.pass_obj
@reporting
def remove(
    outer_store: str | None,
    keys: tuple[str, ...],
    store: str | None,
    tracking_uri: str | None,
    yes: bool,
    **filters: tuple[Any, ...],
) -> None:
    """Remove the trials that meet all conditions, so that they train again.

    A KEY is the start of a trial's key. An option that is given several times allows any of its values.
    """
    from pipeline.actions import upkeep

    upkeep.remove_trials(store or outer_store, keys, filters, partial(_agreed, yes), tracking_uri)


@store.command()
@store_option
@yes_option
@click.pass_obj
@reporting
def clean(outer_store: str | None, store: str | None, yes: bool) -> None:
    """Remove the left-overs that nothing refers to, and no trial."""
    from pipeline.actions import upkeep

    upkeep.clean_store(store or outer_store, partial(_agreed, yes))
