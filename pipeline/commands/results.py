"""Commands that show results and look after the store."""

import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from halrp.errors import InputError
from pipeline.commands.options import (
    announced_config,
    chosen_store,
    local_config,
    params_argument,
    reporting,
    store_option,
)

tracking_option = click.option("--tracking-uri", metavar="URI", help="MLflow's address.  [default: as for a run]")
yes_option = click.option("--yes", is_flag=True, help="Do not ask.")


@click.command()
@click.argument("folders", nargs=-1, metavar="[FOLDER|URI]...")
@click.option("--out", metavar="DIR|URI", help="Where it goes.  [default: the folder itself, or report for several]")
@reporting
def report(folders: tuple[str, ...], out: str | None) -> None:
    """Rebuild the report from one or more result folders, with LaTeX, Markdown, CSV and PDF."""
    from pipeline.actions.rebuild import rebuild

    rebuild(folders or ["results"], out)


@click.command()
@click.argument("folders", nargs=-1, metavar="[FOLDER|URI]...")
@click.option("--metric", default="acc", metavar="NAME", help="acc, val_acc, bwt, mopd or aopd.  [default: acc]")
@click.option("--baseline", metavar="NAME", help="Compare each method with this one.  [default: all pairs]")
@click.option("--out", metavar="FILE", help="Also write the table, as .csv, .md or .tex.")
@reporting
def compare(folders: tuple[str, ...], metric: str, baseline: str | None, out: str | None) -> None:
    """Paired differences between methods, with intervals and p-values that allow for the number of pairs."""
    from pipeline.actions.differences import show

    show(folders or ["results"], metric, baseline, out)


@click.command()
@params_argument
@tracking_option
@click.option("--port", type=click.IntRange(1, 65535), help="On 127.0.0.1.  [default: 5000, or any if that is taken]")
@click.option("--browser/--no-browser", default=None, help="Open the page.  [default: in a terminal]")
@reporting
def ui(params: Path | None, tracking_uri: str | None, port: int | None, browser: bool | None) -> None:
    """Open MLflow's interface on the runs."""
    config = announced_config(params, ())
    from pipeline.tracking import mirror as tracking
    from pipeline.tracking.server import serve

    uri = tracking.tracking_uri(tracking_uri or config.run.tracking_uri)
    serve(uri, config.name, port, sys.stdout.isatty() if browser is None else browser)


@click.group(invoke_without_command=True)
@store_option
@click.pass_context
@reporting
def store(context: click.Context, store: str | None) -> None:
    """Show the store's size by sweep and method, or remove trials from it."""
    context.obj = store
    if context.invoked_subcommand is None:
        from pipeline.actions import housekeeping

        housekeeping.show(chosen_store(store))


def _agreed(yes: bool) -> bool:
    return yes or click.confirm("Go on?")


@store.command()
@click.argument("keys", nargs=-1, metavar="[KEY]...")
@click.option("--sweep", multiple=True, metavar="NAME")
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
    if not keys and not any(filters.values()):
        raise InputError("Name the trials: by key, or with --sweep, --method, --order, --seed or --fraction.")
    from pipeline.actions import housekeeping
    from pipeline.tracking import mirror as tracking

    choose = partial(housekeeping.select, prefixes=keys, filters=filters)
    uri = tracking.tracking_uri(tracking_uri or local_config().run.tracking_uri)
    housekeeping.remove(chosen_store(store or outer_store), choose, partial(_agreed, yes), uri)


@store.command()
@store_option
@yes_option
@click.pass_obj
@reporting
def clean(outer_store: str | None, store: str | None, yes: bool) -> None:
    """Remove the left-overs that nothing refers to, and no trial."""
    from pipeline.actions import housekeeping

    housekeeping.remove(chosen_store(store or outer_store), lambda _: set(), partial(_agreed, yes), None)
