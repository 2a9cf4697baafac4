"""Order-robust continual learning with Hessian-aware low-rank perturbations.

Names load on first use, so that `halrp.metrics` and `halrp.recipes` cost no import of torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from halrp.data import Examples as Examples
    from halrp.data import Task as Task
    from halrp.data import Transform as Transform
    from halrp.errors import InputError as InputError
    from halrp.learner import Learner as Learner
    from halrp.method import Method as Method
    from halrp.settings import Recipe as Recipe
    from halrp.settings import Settings as Settings
    from halrp.trainer import Group as Group
    from halrp.trainer import Trainer as Trainer

_MODULES = {
    "Examples": "data",
    "Group": "trainer",
    "InputError": "errors",
    "Learner": "learner",
    "Method": "method",
    "Recipe": "settings",
    "Settings": "settings",
    "Task": "data",
    "Trainer": "trainer",
    "Transform": "data",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'halrp' has no attribute {name!r}")
    return getattr(import_module(f"halrp.{_MODULES[name]}"), name)
