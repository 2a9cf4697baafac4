"""`halrp report`: the report and its parts, from results folders or from the sweeps in the store."""

from collections.abc import Sequence

from halrp.errors import InputError
from pipeline import workspace
from pipeline.actions.sources import OpenStore, is_id, read_merged
from pipeline.console import console
from pipeline.report.publishing import print_results, publish, report_files
from pipeline.results.folder import METRICS, REPORT, TABLE_FILES, ResultsFolder
from pipeline.results.schemas import STUDY
from pipeline.results.summary import aggregate, print_summary
from pipeline.results.tables import Tables
from pipeline.store.trials import Store

REPORTS = "report"
_PART_FOLDERS = ("tables", "figures")


def _from_store(source: str, store: Store, out: str | None, force: bool) -> tuple[Tables, ResultsFolder]:
    plan = store.sweep(source).plan
    folder = ResultsFolder(out or f"{REPORTS}/{plan.id}", force)
    folder.claim_for_sweep()
    tables = publish(folder, plan, store, parts=True)
    print_results(tables)
    return tables, folder


def _from_tables(sources: Sequence[str], open_store: OpenStore, folder: ResultsFolder) -> Tables:
    """Writes no Parquet file, so `folder` may be one of those that are read."""
    tables = read_merged(sources, open_store)
    folder.claim([REPORT])
    with folder.lock:
        outdated = folder.parts(*_PART_FOLDERS)
        if any(folder.is_at(source) for source in sources):
            tables = read_merged(sources, open_store)  # a run may have replaced them meanwhile
        elif folder.has_tables():
            if not folder.force:
                raise InputError(
                    f"{folder.location} holds the tables of another sweep, which this report would not match. "
                    "Name another place with --out, or add --force to remove them."
                )
            outdated = [*TABLE_FILES, METRICS, *folder.parts()]
        tables |= aggregate(tables)
        folder.write(report_files(tables, parts=True), outdated)
    if len(tables["summary"].group_by(list(STUDY)).aggregate([])) == 1:
        print_summary(tables["summary"])
    return tables


def rebuild(sources: Sequence[str], open_store: OpenStore, out: str | None, force: bool) -> None:
    sources = list(dict.fromkeys(sources))
    if len(sources) == 1 and is_id(sources[0]):
        tables, folder = _from_store(sources[0], open_store(), out, force)
    else:
        folder = ResultsFolder(out or (sources[0] if len(sources) == 1 else REPORTS), force)
        tables = _from_tables(sources, open_store, folder)
    console.print(f"Report of {len(tables['trials'])} trials: {folder.location}/{REPORT}")
    console.print("Beside it, tables/ has LaTeX, Markdown and CSV, and figures/ has PDF.")


def refresh(store: Store, removed: set[str]) -> None:
    """After trials were removed: mark them as missing in the default folder, which shows the current sweep."""
    folder = ResultsFolder(workspace.RESULTS)
    try:
        trials = folder.tables()["trials"]
    except InputError:
        return
    listed = set(trials["trial"].to_pylist())
    if listed.isdisjoint(removed):
        return
    plans = [sweep.plan for sweep in store.sweeps() if listed <= {trial.key for trial in sweep.plan.trials}]
    own = [plan for plan in plans if plan.id in trials["sweep"].to_pylist()]
    own = own or [plan for plan in plans if len(plan.trials) == len(trials)]  # release 0.1 wrote no id
    if not own:
        console.print(f"{folder.location} is kept as the only copy of its sweep's figures.")
        return
    try:
        publish(folder, own[0], store)
    except InputError as error:
        console.print(f"{folder.location} still shows the removed trials: {error}")
    else:
        console.print(f"{folder.location} now marks them as missing.")
