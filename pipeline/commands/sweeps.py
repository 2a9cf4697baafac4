"""Commands that run sweeps and look after them."""

from pathlib import Path

import click

from pipeline.commands.options import (
    PATH,
    force_option,
    params_argument,
    reporting,
    set_option,
    store_option,
    tracking_option,
)
from pipeline.workspace import RESULTS


@click.command()
@params_argument
@set_option
@click.option("--out", metavar="DIR|URI", help="Where the results go.  [default: results]")
@click.option("--dry-run", is_flag=True, help="List the trials left to train, and estimate their time and storage.")
@click.option("--reuse", is_flag=True, help="Keep the results that a change of code outdated. The tables record it.")
@force_option
@reporting
def run(
    params: Path | None, assignments: tuple[str, ...], out: str | None, dry_run: bool, reuse: bool, force: bool
) -> None:
    """Run a sweep from data to result tables, training only what the store lacks."""
    from pipeline.actions import context, running

    config = context.announced_config(params, assignments)
    if dry_run:
        running.dry_run(config, reuse)
    else:
        running.run(config, out, reuse, force)


@click.command()
@params_argument
@set_option
@click.option("--method", required=True, help="The method or variant to tune.")
@click.option(
    "--space",
    "spaces",
    multiple=True,
    required=True,
    metavar="KEY=SPACE",
    help="A setting to search: [a,b,c], uniform(low,high), log(low,high) or int(low,high).",
)
@click.option("--samples", type=click.IntRange(1, 1000), help="Candidates.  [default: all of a grid of lists, else 16]")
@click.option("--out", type=PATH, default="tuned.yaml", show_default=True)
@force_option
@reporting
def tune(
    params: Path | None,
    assignments: tuple[str, ...],
    method: str,
    spaces: tuple[str, ...],
    samples: int | None,
    out: Path,
    force: bool,
) -> None:
    """Search a method's settings on validation data, and write the best as a params file."""
    from pipeline.actions import tuning

    tuning.tune(params, assignments, method, spaces, samples, out, force)


@click.command()
@click.argument("sweep", required=False, metavar="[ID]")
@store_option
@click.option("--trials", is_flag=True, help="List every trial with its key.")
@reporting
def status(sweep: str | None, store: str | None, trials: bool) -> None:
    """List the sweeps: what sets them apart, and which trials are done, running, failed and left.

    With an ID, show that sweep alone, with all its settings.
    """
    from pipeline.actions import context
    from pipeline.actions.status import print_status

    print_status(context.chosen_store(store), trials, sweep)


@click.command()
@store_option
@tracking_option
@reporting
def sync(store: str | None, tracking_uri: str | None) -> None:
    """Bring MLflow up to date from the store."""
    from pipeline.actions import upkeep

    upkeep.sync_mlflow(store, tracking_uri)


@click.command()
@click.argument("location")
@click.option("--out", type=PATH, default=RESULTS, show_default=True)
@click.option("--address", metavar="URL", help="Ray's Jobs API, as for `ray job submit`.")
@force_option
@reporting
def fetch(location: str, out: Path, address: str | None, force: bool) -> None:
    """Copy results here from a URI, or from a folder on a Ray cluster's head."""
    from pipeline.actions.fetch import fetch

    fetch(location, out, address, force)
