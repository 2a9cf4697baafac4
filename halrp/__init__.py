"""Order-robust continual learning with Hessian-aware low-rank perturbations.

Names load on first use, so that `halrp.metrics` and `halrp.recipes` cost no import of torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from halrp.data.examples import Examples as Examples
    from halrp.data.examples import Task as Task
    from halrp.data.examples import Transform as Transform
    from halrp.errors import InputError as InputError
    from halrp.learner import Learner as Learner
    from halrp.method import Method as Method
    from halrp.settings import Recipe as Recipe
    from halrp.settings import Settings as Settings
    from halrp.training.trainer import Group as Group
    from halrp.training.trainer import Trainer as Trainer

_MODULES = {
    "Examples": "data.examples",
    "Group": "training.trainer",
    "InputError": "errors",
    "Learner": "learner",
    "Method": "method",
    "Recipe": "settings",
    "Settings": "settings",
    "Task": "data.examples",
    "Trainer": "training.trainer",
    "Transform": "data.examples",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'halrp' has no attribute {name!r}")
    return getattr(import_module(f"halrp.{_MODULES[name]}"), name)
