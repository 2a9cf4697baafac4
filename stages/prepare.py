"""Download and decode the benchmark's sources."""

from pipeline import stage_files
from pipeline.config.loading import load_config
from pipeline.data.benchmarks import load_benchmark
from pipeline.errors import reported
from stages.links import link_user_files

if __name__ == "__main__":
    with reported():
        config = load_config()
        link_user_files(config)
        stage_files.write_data(load_benchmark(config.data, config.model, config.sweep.scenario))
