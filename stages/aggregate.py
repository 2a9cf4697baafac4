"""Combine the trials into OPD, the summary and metrics.json."""

from pipeline import stage_files
from pipeline.errors import reported
from pipeline.results.summary import print_summary, write_summary
from pipeline.results.tables import read_tables
from pipeline.store.files import open_files

if __name__ == "__main__":
    with reported():
        files = open_files(stage_files.RESULTS)
        print_summary(write_summary(files, read_tables(files, "accuracy", "trials")))
