"""APD with the old tasks' parameters fixed (Yoon et al., ICLR 2020): only σ ties them to later tasks."""

from dataclasses import dataclass
from typing import Literal

from halrp.adaptation import Draft
from halrp.additive import Additive, AdditiveSettings
from halrp.anchoring import pull
from halrp.data import Task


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
        draft = Draft(self.trainer, task, self.shared)
        penalty = pull(draft.weights, self.shared, self.settings.strength / 2) if self.tasks else None
        self.fit_task(task, draft, before_update=penalty)
