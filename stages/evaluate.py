"""Turn the store's records into the per-trial tables."""

from pipeline import stage_files
from pipeline.errors import reported
from pipeline.results.tables import evaluate, write_tables
from pipeline.store.files import open_files

if __name__ == "__main__":
    with reported():
        write_tables(open_files(stage_files.RESULTS), evaluate(*stage_files.read_trials()))
