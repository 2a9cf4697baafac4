"""Combine the trials into OPD, the summary, metrics.json, the report and the images for `dvc plots`."""

from pipeline import stage_files
from pipeline.errors import reported
from pipeline.report.contents import sections
from pipeline.report.export import write_figures
from pipeline.report.page import write_report
from pipeline.results.summary import print_summary, write_summary
from pipeline.results.tables import PER_TRIAL, read_tables
from pipeline.store.files import open_files

if __name__ == "__main__":
    with reported():
        files = open_files(stage_files.RESULTS)
        tables = read_tables(files, *PER_TRIAL)
        tables |= write_summary(files, tables)
        print_summary(tables["summary"])
        report = sections(tables)
        write_report(files, report)
        write_figures(files, report, "plots", "png", only=("scores", "orders", "accuracy-by-fraction"))
