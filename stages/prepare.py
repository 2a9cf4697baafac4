"""Download and decode the benchmark's sources."""

from pipeline import stage_files
from pipeline.code import user_files
from pipeline.config import load_config
from pipeline.data.benchmarks import prepare
from pipeline.errors import reported
from pipeline.setups import user_modules

if __name__ == "__main__":
    with reported():
        config = load_config()
        stage_files.link_code(user_files(*user_modules(config)))
        stage_files.write_data(prepare(config))
