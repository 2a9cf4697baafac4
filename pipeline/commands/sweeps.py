"""Commands that run sweeps and look after them."""

from pathlib import Path

import click

from pipeline.commands.options import (
    announced_config,
    chosen_store,
    local_config,
    params_argument,
    reporting,
    set_option,
    store_option,
)


@click.command()
@params_argument
@set_option
@click.option("--out", metavar="DIR|URI", help="Where the results go.  [default: results]")
@click.option("--dry-run", is_flag=True, help="List the trials left to train, and estimate their time and storage.")
@reporting
def run(params: Path | None, assignments: tuple[str, ...], out: str | None, dry_run: bool) -> None:
    """Run a sweep from data to result tables, training only what the store lacks."""
    config = announced_config(params, assignments)
    from pipeline import experiment, workspace

    if dry_run:
        from pipeline.actions import estimate

        estimate.dry_run(experiment.Experiment.create(config))
    else:
        experiment.run(config, out or workspace.default_results())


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
@click.option("--out", type=click.Path(path_type=Path), default="tuned.yaml", show_default=True)
@reporting
def tune(
    params: Path | None,
    assignments: tuple[str, ...],
    method: str,
    spaces: tuple[str, ...],
    samples: int | None,
    out: Path,
) -> None:
    """Search a method's settings on validation data, and write the best as a params file."""
    from pipeline.actions import tuning
    from pipeline.config.loading import find_file, read_values

    config = announced_config(params, assignments)
    tuning.tune(config, read_values(find_file(params), assignments), method, spaces, samples, out)


@click.command()
@store_option
@click.option("--trials", is_flag=True, help="List every trial with its key.")
@reporting
def status(store: str | None, trials: bool) -> None:
    """Show which trials are done, running, failed and left."""
    from pipeline.actions.status import print_status

    print_status(chosen_store(store), trials)


@click.command()
@store_option
@click.option("--tracking-uri", metavar="URI", help="MLflow's address.  [default: as for a run]")
@reporting
def sync(store: str | None, tracking_uri: str | None) -> None:
    """Bring MLflow up to date from the store."""
    from pipeline.actions import status
    from pipeline.tracking import mirror as tracking

    status.sync(chosen_store(store), tracking.tracking_uri(tracking_uri or local_config().run.tracking_uri))


@click.command()
@click.argument("location")
@click.option("--out", type=click.Path(path_type=Path), default="results", show_default=True)
@click.option("--address", metavar="URL", help="Ray's Jobs API, as for `ray job submit`.")
@reporting
def fetch(location: str, out: Path, address: str | None) -> None:
    """Copy results here from a URI, or from a folder on a Ray cluster's head."""
    from pipeline.actions.fetch import fetch

    click.echo(f"Copied {', '.join(fetch(location, out, address))} to {out}")
