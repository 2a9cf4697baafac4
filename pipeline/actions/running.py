"""`halrp run`: all steps from data to report."""

from pipeline import workspace
from pipeline.config.schema import Config
from pipeline.console import console, redact
from pipeline.experiment import Experiment, failure
from pipeline.plan import Trial
from pipeline.results.folder import REPORT, ResultsFolder
from pipeline.tracking.location import tracking_uri


def conclude(experiment: Experiment, unfinished: dict[Trial, str], folder: ResultsFolder) -> None:
    """Write the results of the trials that finished, and then raise if others did not."""
    # Drawing takes half a second to import, which a refused setting should not wait for.
    from pipeline.report.publishing import print_results, publish

    try:
        tables = publish(folder, experiment.plan, experiment.store, unfinished)
    except OSError as error:
        if not unfinished:
            raise
        console.print(f"The results could not be written either: {error}")
    else:
        print_results(tables)
        uri = tracking_uri(experiment.config.run.tracking_uri)
        console.print(redact(f"Store: {experiment.store.files.location}\nMLflow: {uri}"))
        console.print(f"Report: {folder.location}/{REPORT}\nResults: {folder.location}")
        if workspace.in_ray_job() or workspace.is_uri(folder.location):
            console.print(f"To copy them to your machine: {workspace.fetch_command(folder.location)}")
    if unfinished:
        raise failure(experiment.plan, unfinished)


def run(config: Config, out: str | None = None, reuse: bool = False, force: bool = False) -> Experiment:
    folder = ResultsFolder(out or workspace.default_results(), force)
    folder.claim_for_sweep()
    experiment = Experiment.create(config, reuse=reuse)
    conclude(experiment, experiment.train(), folder)
    return experiment


def dry_run(config: Config, reuse: bool = False) -> None:
    from pipeline.actions import estimate  # it imports torch, which a refused setting should not wait for

    estimate.dry_run(Experiment.create(config, reuse=reuse))
