"""Learn tasks one after another on any model, predict, save and load."""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, get_type_hints

import torch
from torch import Tensor, nn

from halrp.data.examples import Examples, Label, Task, Transform
from halrp.data.gathering import gather, gather_labelled
from halrp.errors import InputError, suggestion
from halrp.inputs import Resizing, stated_inputs
from halrp.method import EVALUATION_BATCH, Method, Size
from halrp.network import Tensors, snapshot
from halrp.recipes import preset, resolve
from halrp.registry import canonical, find_method, find_model
from halrp.settings import Recipe
from halrp.storage import saving
from halrp.storage.atomic import write_atomically
from halrp.storage.export import Classifier, exported
from halrp.storage.saving import Description, TaskInfo
from halrp.training.hardware import pick_device
from halrp.training.trainer import Trainer

ModelSource = nn.Module | Callable[..., nn.Module] | str


def _name(kind: str, thing: Any) -> str:
    if isinstance(thing, str):
        return canonical(kind, thing)
    thing = thing if hasattr(thing, "__qualname__") else type(thing)
    package, _, module = thing.__module__.rpartition(".")
    return module if package == "halrp.methods" else f"{thing.__module__}:{thing.__qualname__}"


def _check_types(method: type[Method], chosen: Mapping[str, Any]) -> None:
    types = get_type_hints(Recipe) | get_type_hints(method.Settings)
    for key, value in chosen.items():
        if key == "validation":
            raise InputError("validation: a Learner trains on all the examples that it is given, and holds none out.")
        if types.get(key) is bool and not isinstance(value, bool):
            raise InputError(f"{key}: {value!r} must be true or false.")
        if types.get(key) is int and not isinstance(value, int):
            raise InputError(f"{key}: {value!r} must be a whole number.")


def _shapes(module: nn.Module) -> dict[str, list[int]]:
    return {name: list(tensor.shape) for name, tensor in module.state_dict().items()}


class Learner:
    """A model that learns named classification tasks, each with a head of its own.

    `model` maps a batch to features: an `nn.Module`, which is copied, a callable that builds one, or a name as in
    `params.yaml`. With `pretrained`, its weights are the base; else the first task trains the base. `settings`
    replace the values of the recipe and of the method, as in `epochs=5, alpha=0.8`.
    """

    def __init__(
        self,
        model: ModelSource,
        method: str | type[Method] = "halrp",
        *,
        recipe: str = "paper",
        pretrained: bool = False,
        seed: int = 0,
        device: str | torch.device = "auto",
        **settings: Any,
    ) -> None:
        if not (isinstance(model, str) or callable(model)):
            raise InputError(f"model must be an nn.Module, a callable or a name, not {type(model).__name__}.")
        if not (isinstance(method, str) or (inspect.isclass(method) and issubclass(method, Method))):
            raise InputError(f"method must be a name or a subclass of halrp.Method, not {method!r:.60}.")
        self._model_name, self._method_name = _name("models", model), _name("methods", method)
        if pretrained and ":" not in self._model_name:
            raise InputError(f"pretrained: {self._model_name} has no pretrained weights. Give a model that has.")
        self._model = copy.deepcopy(model) if isinstance(model, nn.Module) else model
        self._kind = find_method(method) if isinstance(method, str) else method
        self.pretrained, self.seed, self.device = pretrained, seed, pick_device(device)
        self._configure(preset(recipe, method=self._kind), settings)
        self.tasks: dict[str, TaskInfo] = {}  # in learning order
        self._method: Method | None = None  # it needs the inputs' shape
        self._latest: dict[str, Classifier] = {}  # the one that was used last

    def _configure(self, values: Mapping[str, Any], chosen: Mapping[str, Any]) -> None:
        _check_types(self._kind, chosen)
        self.recipe, self.settings = resolve(self._kind, values, chosen)

    def _factory(self, shape: tuple[int, ...]) -> Callable[[], nn.Module]:
        model = self._model
        if isinstance(model, nn.Module):
            return partial(copy.deepcopy, model)
        return find_model(model, shape)

    def _new_method(self, shape: tuple[int, ...]) -> Method:
        body = self._factory(shape)
        trainer = Trainer(body, shape, self.recipe, seed=self.seed, device=self.device, pretrained=self.pretrained)
        return self._kind(trainer, self.settings)

    @property
    def method(self) -> Method:
        if self._method is None:
            raise InputError("No task has been learned yet.")
        return self._method

    def _default_transform(self, shape: tuple[int, ...]) -> dict[str, Any]:
        """The first task's normalisation and size; for that one, what the model states."""
        if self.tasks:
            return next(iter(self.tasks.values())).transform | {"permutation": None}
        if isinstance(self._model, nn.Module):
            return stated_inputs(self._model)
        build = self._factory(shape)
        stated = stated_inputs(getattr(build, "func", build))
        if "size" in stated:
            build = self._factory((stated.get("channels", shape[0]), stated["size"], stated["size"]))
        with torch.random.fork_rng([]):
            return stated | stated_inputs(build())

    def learn(self, name: str, data: Any, labels: Any = None, *, transform: Transform | None = None) -> None:
        """Learn a task from inputs with `labels`, or from a Dataset of (input, label). Labels are ints or names.

        Inputs are uint8, which is scaled to 0..1, or floating point. If this fails, the learner stays as it was.
        """
        if not isinstance(name, str) or not name:
            raise InputError(f"A task's name must be text, not {name!r:.60}.")
        if any(name in (known, info.alias) for known, info in self.tasks.items()):
            raise InputError(f"Task {name!r} has been learned already.")
        if transform is not None and type(transform) not in (Transform, Resizing):
            raise InputError("transform must be a halrp.Transform. Apply any other to the inputs beforehand.")
        inputs, given = gather_labelled(data, labels)
        if len(classes := sorted(set(given))) < 2:
            raise InputError(f"Task {name!r} has only the class {classes[0]!r}; it needs at least 2.")
        shape = tuple(inputs.shape[1:])
        fields = asdict(transform) if transform else self._default_transform(shape)
        transform = Resizing(**fields)
        try:
            fed = tuple(transform(inputs[:1]).shape[1:])
        except ValueError as error:
            raise InputError(f"Inputs of shape {shape} do not have the channels of {transform}.") from error
        method = self._method or self._new_method(fed)
        if fed != method.trainer.shape:
            raise InputError(f"Task {name!r} has inputs of shape {fed}, and the earlier tasks {method.trainer.shape}.")

        outputs = {label: output for output, label in enumerate(classes)}
        examples = Examples(inputs, torch.tensor([outputs[label] for label in given], device=inputs.device), transform)
        before = {part: snapshot(tensors) for part, tensors in method.parts().items()}
        try:
            method.step(Task(name, len(classes), examples))
        except BaseException:
            method.restore(before, copy=False)
            raise
        is_image = inputs.dtype == torch.uint8 and len(shape) == 3 and shape[0] in (1, 3)
        reading = {"height": shape[1], "width": shape[2], "mode": "RGB" if shape[0] == 3 else "L"} if is_image else {}
        self._method, self._latest = method, {}
        self.tasks[name] = TaskInfo(classes, shape, fields, reading)

    def find(self, task: str) -> str:
        """The key in `tasks` of the task with this name or alias."""
        names = {info.alias: name for name, info in self.tasks.items() if info.alias}
        names |= {name: name for name in self.tasks}
        if str(task) not in names:
            known = suggestion(task, names) if names else "No task has been learned yet."
            raise InputError(f"task: {task!r} is not known. {known}")
        return names[str(task)]

    def classes(self, task: str) -> list[Label]:
        """The labels that the columns of `predict` stand for."""
        return list(self.tasks[self.find(task)].classes)

    def network(self, task: str) -> Classifier:
        """A new, ordinary module with merged weights, from inputs as given to `learn` to the task's logits."""
        name = self.find(task)
        return Classifier(Resizing(**self.tasks[name].transform), self.method.network(name)).eval()

    @torch.no_grad()
    def predict(self, task: str, data: Any) -> Tensor:
        """Probabilities, a row per input and a column per class. They are computed in float32 and are on the CPU."""
        name, (inputs, _) = self.find(task), gather(data)
        if (shape := tuple(inputs.shape[1:])) != self.tasks[name].shape:
            raise InputError(f"Task {task!r} takes a batch of inputs of shape {self.tasks[name].shape}, not {shape}.")
        if not len(inputs):
            return torch.empty(0, len(self.tasks[name].classes))
        if name not in self._latest:
            self._latest = {name: self.network(name)}
        logits = [self._latest[name](batch.to(self.device)).cpu() for batch in inputs.split(EVALUATION_BATCH)]
        return torch.cat(logits).softmax(1)

    def classify(self, task: str, data: Any) -> list[Label]:
        """Each input's most probable label."""
        classes = self.classes(task)
        return [classes[output] for output in self.predict(task, data).argmax(1).tolist()]

    def accuracy(self, task: str, data: Any, labels: Any = None) -> float:
        """In per cent."""
        inputs, given = gather_labelled(data, labels)
        if unknown := set(given) - set(self.classes(task)):
            raise InputError(f"Task {task!r} has no class {min(unknown)!r}, only {self.classes(task)!r:.200}.")
        return 100 * sum(a == b for a, b in zip(self.classify(task, inputs), given, strict=True)) / len(given)

    def size(self) -> Size:
        return self.method.size()

    def export(self, task: str, path: str | PathLike[str]) -> None:
        """Write `network(task)` for `torch.export.load`. It takes uint8 if it learned such images, else float32."""
        info = self.tasks[self.find(task)]
        data = exported(self.network(task), info.shape, torch.uint8 if info.reading else torch.float32)
        write_atomically(Path(path), data)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one safetensors file, with all that prediction and further learning need but the user's code."""
        method, trainer = self.method, self.method.trainer
        parts = method.parts()
        if not method.shared and (self.pretrained or isinstance(self._model, nn.Module)):
            parts["start"] = dict(trainer.template.state_dict())  # without a base, each task starts from these
        description = Description(
            model=self._model_name,
            method=self._method_name,
            shape=trainer.shape,
            pretrained=self.pretrained,
            seed=self.seed,
            recipe=asdict(self.recipe),
            settings=asdict(self.settings),
            tasks=self.tasks,
            tensors=_shapes(trainer.template),
        )
        saving.save(Path(path), description, parts)

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        model: ModelSource | None = None,
        method: str | type[Method] | None = None,
        *,
        device: str | torch.device = "auto",
        **settings: Any,
    ) -> "Learner":
        """Read a saved file. No code that it names is imported: pass your own `model` or `method` again.

        `settings` apply to the tasks that are learned from here on.
        """
        return cls.restore(*saving.load(Path(path)), model, method, device, settings)

    @classmethod
    def restore(
        cls,
        about: Description,
        parts: Mapping[str, Tensors],
        model: ModelSource | None,
        method: str | type[Method] | None,
        device: str | torch.device,
        settings: dict[str, Any],
    ) -> "Learner":
        """`load`, from what a file or a trial store holds."""
        for kind, given, saved in (("model", model, about.model), ("method", method, about.method)):
            if given is None and ":" in str(saved):
                raise InputError(
                    f"It was trained with the {kind} {saved!r}, which loading never imports. Pass {kind}=."
                )
        self = cls(about.model if model is None else model, method or about.method, seed=about.seed, device=device)
        self.pretrained, parts = about.pretrained, dict(parts)
        values, saved_values = preset("paper", method=self._kind), about.recipe | about.settings
        if unknown := set(saved_values) - set(values):
            raise InputError(f"It was trained with {about.method!r}, and {self._method_name} has no {min(unknown)!r}.")
        self._configure(values | saved_values, settings)
        if "epochs" not in settings:  # or a warm-up that was chosen long would shrink
            self.recipe, self.settings = resolve(self._kind, values, saved_values | settings)
        self._method = self._new_method(tuple(about.shape))
        template = self._method.trainer.template
        if about.tensors is not None and (shapes := _shapes(template)) != about.tensors:
            name = next(name for name in shapes | about.tensors if shapes.get(name) != about.tensors.get(name))
            raise InputError(
                f"The model is not the one that was saved, {about.model!r}: "
                f"its {name} is {shapes.get(name, 'absent')}, not {about.tensors.get(name, 'absent')}."
            )
        if start := parts.pop("start", None):
            template.load_state_dict(start)
            self._model = template
            self._method.trainer.bodies.build = self._factory(about.shape)
        self._method.restore(parts)
        self.tasks = dict(about.tasks)
        return self
