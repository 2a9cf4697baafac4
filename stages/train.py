"""Train the trials that the store lacks, and list all of the sweep's."""

from safetensors.numpy import load_file

from pipeline import stage_files
from pipeline.config.loading import load_config
from pipeline.errors import reported
from pipeline.experiment import Experiment

if __name__ == "__main__":
    with reported():
        print("Settings: params.yaml")
        experiment = Experiment.create(load_config(), load_file(stage_files.STREAMS))
        stage_files.link_code(experiment.user_files())
        experiment.train()
        stage_files.write_trials(experiment.plan, experiment.store)
