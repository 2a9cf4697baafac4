"""Choose each task's rows, for every seed and fraction."""

from safetensors.numpy import save_file

from pipeline import stage_files
from pipeline.config.loading import load_config
from pipeline.data.benchmarks import prepare
from pipeline.errors import reported
from pipeline.experiment import streams

if __name__ == "__main__":
    with reported():
        config = load_config()
        save_file(streams(config, prepare(config)), stage_files.STREAMS)
