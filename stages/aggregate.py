"""Combine the trials into OPD, the summary, metrics.json, the report and the images for `dvc plots`."""

from pipeline import workspace
from pipeline.errors import reported
from pipeline.report.publishing import print_results, summarise
from pipeline.results.folder import ResultsFolder

if __name__ == "__main__":
    with reported():
        folder = ResultsFolder(workspace.RESULTS)
        with folder.lock:
            tables, contents = summarise(folder.tables(), plots=True)
            folder.write(contents, outdated=folder.parts("plots"))
        print_results(tables)
