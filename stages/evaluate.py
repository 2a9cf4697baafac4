"""Turn the store's records into the per-trial tables."""

from pipeline import stage_files, workspace
from pipeline.errors import reported
from pipeline.results.folder import ResultsFolder
from pipeline.results.tables import as_parquet, evaluate

if __name__ == "__main__":
    with reported():
        folder = ResultsFolder(workspace.RESULTS)
        folder.claim_for_sweep()
        folder.write_sweep(as_parquet(evaluate(*stage_files.read_trials())))
