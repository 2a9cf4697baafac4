"""A stored trial as a model that predicts and goes on learning."""

from halrp.data.pixels import Reading
from halrp.errors import InputError
from halrp.network import Tensors
from halrp.storage.saving import Description, TaskInfo
from pipeline.plan import Plan, TaskDefinition, Trial
from pipeline.store.models import load_model
from pipeline.store.trials import Store


def _info(task: TaskDefinition, plan: Plan) -> TaskInfo:
    shape = plan.model.shape
    if task.reading:
        height, width, channels = Reading(**task.reading).shape
        shape = channels, height, width
    return TaskInfo(list(task.classes), shape, task.transform, task.reading, task.name)


def saved_form(store: Store, plan: Plan, trial: Trial) -> tuple[Description, dict[str, Tensors]]:
    """What a model file would hold, for `Learner.restore`."""
    result = store.result(trial.key)
    if result is None:
        raise InputError(f"{store.files.location} has no result for {trial} [{trial.key[:8]}]. Run its sweep again.")
    setup = plan.setups[trial.method]
    about = Description(
        model=plan.model.name,
        method=setup.method,
        shape=plan.model.shape,
        pretrained=plan.model.pretrained,
        seed=trial.seed,
        recipe=setup.recipe,
        settings=setup.settings,
        tasks={str(identity): _info(plan.tasks[identity], plan) for identity in plan.orders[trial.order]},
        identify=plan.identify,
    )
    return about, load_model(store, result)
