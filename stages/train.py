"""Train the trials that the store lacks, and list all of the sweep's."""

from safetensors.numpy import load_file

from pipeline import stage_files, workspace
from pipeline.actions.running import conclude
from pipeline.config.loading import load_config
from pipeline.errors import reported
from pipeline.experiment import Experiment
from pipeline.results.folder import ResultsFolder
from stages.links import link_user_files

if __name__ == "__main__":
    with reported():
        print("Settings: params.yaml")
        folder = ResultsFolder(workspace.RESULTS)
        folder.claim_for_sweep()
        experiment = Experiment.create(load_config(), load_file(stage_files.STREAMS))
        link_user_files(experiment.config)
        unfinished = experiment.train()
        if unfinished:  # DVC runs no stage after one that fails
            conclude(experiment, unfinished, folder)
        stage_files.write_trials(experiment.plan, experiment.store)
