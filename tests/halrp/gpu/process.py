"""The one process that has the stand-in, with its rule for training steps in force."""

import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch

from halrp import Trainer
from tests.halrp.gpu import rules, stand_in


def _watch_steps():
    run_epochs = Trainer._run_epochs

    def watched(trainer, task, phase, recipe, updater, step_at):
        def watched_step(index, rows):
            with rules.training_step(is_first=index == 0):
                return step_at(index)(rows)

        return run_epochs(trainer, task, phase, recipe, updater, lambda index: partial(watched_step, index))

    Trainer._run_epochs = watched


def _prepare():
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", ".*guessing")  # the runs are too short to learn much
    stand_in.install()
    _watch_steps()


def start():
    """What is submitted to it must be a function of a module that it can import."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare)
