"""Choose each task's rows, for every seed and fraction."""

from safetensors.numpy import save_file

from pipeline import stage_files
from pipeline.config.loading import load_config
from pipeline.data.benchmarks import load_benchmark
from pipeline.errors import reported
from pipeline.experiment import streams

if __name__ == "__main__":
    with reported():
        config = load_config()
        prepared = load_benchmark(config.data, config.model, config.sweep.scenario)
        save_file(streams(config, prepared), stage_files.STREAMS)
