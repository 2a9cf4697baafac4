"""APD with the old tasks' parameters fixed (Yoon et al., ICLR 2020): only σ ties them to later tasks."""

from dataclasses import dataclass
from typing import Literal

from halrp.blocks.adaptation import TaskSetup
from halrp.blocks.additive import Additive, AdditiveSettings
from halrp.blocks.anchoring import pull
from halrp.data.examples import Task


@dataclass(frozen=True)
class APDFixSettings(AdditiveSettings):
    sigma: Literal["pulled", "frozen"] = "pulled"  # after the first task: pulled towards its last value, or frozen


class APDFix(Additive):
    Settings = APDFixSettings
    settings: APDFixSettings

    @property
    def forgets(self) -> bool:
        return self.settings.sigma == "pulled"

    @staticmethod
    def first_task_decides(settings: APDFixSettings) -> bool:
        return settings.sigma == "frozen"

    def learn(self, task: Task) -> None:
        setup = TaskSetup(self.trainer, task, self.shared)
        penalty = pull(setup.weights, self.shared, self.settings.strength / 2) if self.tasks else None
        self.fit_task(task, setup, before_update=penalty)
