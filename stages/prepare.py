"""Download and decode the benchmark's sources."""

from pipeline import stage_files
from pipeline.config.loading import load_config
from pipeline.config.setups import user_modules
from pipeline.data.benchmarks import prepare
from pipeline.digests.code import user_files
from pipeline.errors import reported

if __name__ == "__main__":
    with reported():
        config = load_config()
        stage_files.link_code(user_files(*user_modules(config)))
        stage_files.write_data(prepare(config))
