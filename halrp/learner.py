"""Learn tasks one after another on any model, predict, save and load."""

import inspect
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from halrp.checkpoints.sources import is_checkpoint
from halrp.data.examples import Examples, Label, Task, Transform
from halrp.errors import InputError, chance_message, choose, is_above_chance, suggestion
from halrp.feeding import Feeding, examples_for_all, inputs_for, labelled_for
from halrp.inputs import Resizing, check_image_size, rows_per_block
from halrp.method import Method, Size
from halrp.network import Tensors, snapshot
from halrp.recipes import preset, resolve, suited_to
from halrp.registry import find_method, find_model, is_built_in, is_own, name_of, pinned
from halrp.storage import persistence, saving
from halrp.storage.atomic import write_atomically
from halrp.storage.export import Classifier, exported
from halrp.storage.onnx_export import exported_onnx
from halrp.storage.peft_adapter import write_adapter
from halrp.storage.saving import Description, TaskInfo
from halrp.training.bodies import use_stock_layers
from halrp.training.copying import copy_module, unwrapped
from halrp.training.hardware import exact_arithmetic, pick_device
from halrp.training.progress import Progress, silent
from halrp.training.trainer import Trainer

ModelSource = nn.Module | Callable[..., nn.Module] | str

_CHECKED_EXAMPLES = 256  # at most, to see that a task was learned at all
_CHECKED_AT_ONCE = 16
_IDENTIFIED_AT_ONCE = 2048


class Learner:
    """A model that learns named classification tasks, each with a head of its own.

    `model` maps a batch to features: an `nn.Module`, which is copied, a callable that builds one, or a name as in
    `params.yaml`. With `pretrained`, its weights are the base. `image_size` is the side at which it gets images.
    `identify=False` keeps nothing for `identify`, where the task will always be known.
    `settings` replace the values of the recipe and of the method, as in `epochs=5, task_increment=0.01`.
    """

    def __init__(
        self,
        model: ModelSource,
        method: str | type[Method] = "halrp_plus",
        *,
        recipe: str = "best",
        pretrained: bool = False,
        image_size: int | None = None,
        bit_depth: int | None = None,
        identify: bool = True,
        seed: int = 0,
        device: str | torch.device = "auto",
        progress: bool = True,
        **settings: Any,
    ) -> None:
        if not (isinstance(model, str) or callable(model)):
            raise InputError(f"model must be an nn.Module, a callable or a name, not {type(model).__name__}.")
        if not (isinstance(method, str) or (inspect.isclass(method) and issubclass(method, Method))):
            raise InputError(f"method must be a name or a subclass of halrp.Method, not {method!r:.60}.")
        if isinstance(model, str):
            model = pinned(model)
        self._model_name = name_of("models", unwrapped(model) if isinstance(model, nn.Module) else model)
        self._method_name = name_of("methods", method)
        if pretrained and is_built_in(model):
            raise InputError(f"pretrained: {self._model_name} has no pretrained weights. Give a model that has.")
        self._model = copy_module(model) if isinstance(model, nn.Module) else model
        self._kind = find_method(method) if isinstance(method, str) else method
        self._architecture: dict[str, Any] | None = None  # of a checkpoint that came embedded in a file
        self.pretrained = pretrained or is_checkpoint(model) or _is_frozen(model)
        self.image_size = None if image_size is None else check_image_size(image_size, "image_size")
        self.bit_depth = bit_depth
        self._identify = identify
        self.seed = seed
        self.device = pick_device(device)
        self.progress = progress
        self._configure(preset(recipe, method=self._kind, pretrained=self.pretrained), settings)
        self.tasks: dict[str, TaskInfo] = {}  # in learning order
        self._method: Method | None = None  # it needs the inputs' shape
        self._latest: dict[str, Classifier] = {}  # the one that was used last

    def _configure(self, values: Mapping[str, Any], chosen: Mapping[str, Any]) -> None:
        if "validation" in chosen:
            raise InputError("validation: a Learner trains on all the examples that it is given, and holds none out.")
        self._values = values
        self._chosen = chosen
        self.recipe, self.settings = resolve(self._kind, values, chosen, str(self.device))

    def _new_method(self, build: Callable[[], nn.Module], shape: tuple[int, ...]) -> Method:
        trainer = Trainer(
            build,
            shape,
            self.recipe,
            seed=self.seed,
            device=self.device,
            pretrained=self.pretrained,
            identify=self._identify,
        )
        if isinstance(self._model, nn.Module):  # one copy of its weights is enough
            trainer.bodies.draw_from_template()
        return self._kind(trainer, self.settings)

    @property
    def method(self) -> Method:
        if self._method is None or not self.tasks:
            raise InputError("No task has been learned yet.")
        return self._method

    def learn(
        self, name: str, data: Any, labels: Any = None, *, transform: Transform | None = None, replace: bool = False
    ) -> None:
        """Learn a task from inputs with `labels`, from a Dataset of (input, label), or from a folder of classes.

        Inputs are tensors, arrays, PIL images or paths, and labels are ints or names. `replace` learns a task of that
        name anew. If this fails, the learner stays as it was.
        """
        if not isinstance(name, str) or not name:
            raise InputError(f"A task's name must be text, not {name!r:.60}.")
        old = self._key(name)
        if old is not None and not replace:
            raise InputError(f"Task {name!r} has been learned already. Pass replace=True to learn it anew.")
        first = next((info for key, info in self.tasks.items() if key != old), None)
        feeding = Feeding(self._model, self.pretrained, self.image_size, self.bit_depth)
        fed = feeding.new_task(data, labels, transform, first)
        info = fed.info
        if len(info.classes) < 2 and not self._kind.takes_single_class:
            raise InputError(
                f"Task {name!r} has only the class {info.classes[0]!r}. {self._method_name} learns by telling a "
                "task's classes apart, so it needs at least 2; halrp_plus can add a single one."
            )
        if self.progress:
            for note in fed.notes:
                print(note, file=sys.stderr)
        method = self._method_for(name, fed.shape, is_first=first is None)
        with _undone_on_failure(method), self._showing_progress(method.trainer):
            if old in method.tasks:
                method.forget(old)
            updates = method.trainer.updates
            method.step(Task(name, len(info.classes), fed.examples))
            doubt = _doubt(method, name, fed.examples, method.trainer.updates - updates)
        self._adopt(method)
        self.tasks.pop(old or name, None)
        self.tasks[name] = info
        if doubt:
            warnings.warn(doubt, stacklevel=2)

    def _method_for(self, task: str, shape: tuple[int, ...], is_first: bool) -> Method:
        if is_first:
            values = suited_to(self._values, shape)
            self.recipe, self.settings = resolve(self._kind, values, self._chosen, str(self.device))
            return self._new_method(find_model(self._model, shape), shape)
        if shape != self.method.trainer.shape:
            raise InputError(
                f"Task {task!r} has inputs of shape {shape}, and the earlier tasks {self.method.trainer.shape}."
            )
        return self.method

    def _adopt(self, method: Method) -> None:
        self._method = method
        self._latest = {}
        if isinstance(self._model, nn.Module):
            self._model = method.trainer.template

    @contextmanager
    def _showing_progress(self, trainer: Trainer) -> Iterator[None]:
        display = Progress()
        if self.progress:
            trainer.progress = display
        try:
            yield
        finally:
            display.clear()
            trainer.progress = silent

    def forget(self, task: str) -> None:
        """Remove a task, and leave the model that never saw it."""
        name = self.find(task)
        if len(self.tasks) > 1:
            self.method.forget(name)
        else:
            self._method = None
        del self.tasks[name]
        self._latest = {}

    def _key(self, task: str) -> str | None:
        if task in self.tasks:
            return task
        return next((name for name, info in self.tasks.items() if info.alias == task != ""), None)

    def find(self, task: str) -> str:
        """The key in `tasks` of the task with this name or alias."""
        name = self._key(str(task))
        if name is None:
            names = [*self.tasks, *(info.alias for info in self.tasks.values() if info.alias)]
            known = suggestion(task, names) if names else "No task has been learned yet."
            raise InputError(f"task: {task!r} is not known. {known}")
        return name

    def classes(self, task: str) -> list[Label]:
        """The labels that the columns of `predict` stand for."""
        return list(self.tasks[self.find(task)].classes)

    def _classifier(self, name: str) -> Classifier:
        return Classifier(Resizing(**self.tasks[name].transform), self.method.network(name)).eval()

    def network(self, task: str) -> Classifier:
        """A new, ordinary module with merged weights, from inputs as given to `learn` to the task's logits."""
        classifier = self._classifier(self.find(task))
        classifier.network = copy_module(classifier.network)
        use_stock_layers(classifier)
        return classifier

    @torch.no_grad()
    def _logits(self, name: str, inputs: Tensor) -> Tensor:
        if not len(inputs):
            return torch.empty(0, len(self.tasks[name].classes))
        if name not in self._latest:
            self._latest = {name: self._classifier(name)}
        blocks = inputs.split(rows_per_block(inputs))
        with exact_arithmetic(self.device):
            return torch.cat([self._latest[name](block.to(self.device)).cpu() for block in blocks])

    def predict(self, task: str, data: Any) -> Tensor:
        """Probabilities, a row per input and a column per class. They are computed in float32 and are on the CPU."""
        name = self.find(task)
        return self._logits(name, inputs_for(task, self.tasks[name], data)).softmax(1)

    def classify(self, task: str, data: Any) -> list[Label]:
        """Each input's most probable label."""
        classes = self.classes(task)
        return [classes[output] for output in self.predict(task, data).argmax(1).tolist()]

    def accuracy(self, task: str, data: Any, labels: Any = None) -> float:
        """In per cent. Of a folder with splits, on its test images."""
        name = self.find(task)
        inputs, given = labelled_for(task, self.tasks[name], data, labels)
        classes = self.tasks[name].classes
        outputs = self._logits(name, inputs).argmax(1).tolist()
        return 100 * sum(classes[output] == label for output, label in zip(outputs, given, strict=True)) / len(given)

    def probabilities(self, data: Any) -> tuple[list[tuple[str, Label]], Tensor]:
        """Without the task: the (task, label) of each column, and a row of probabilities per input."""
        names = sorted(self.method.tasks)
        columns = [(self.tasks[name].alias or name, label) for name in names for label in self.tasks[name].classes]
        examples = examples_for_all(self.tasks, data)
        blocks = [torch.empty(0, len(columns))]
        for start in range(0, len(examples), _IDENTIFIED_AT_ONCE):
            rows = slice(start, start + _IDENTIFIED_AT_ONCE)
            logits = self.method.joint_logits(
                Examples(examples.inputs[rows], examples.labels[rows], examples.transform)
            )
            blocks.append(torch.cat([logits[name] for name in names], 1).softmax(1).cpu())
        return columns, torch.cat(blocks)

    def identify(self, data: Any) -> list[tuple[str, Label]]:
        """Each input's most probable (task, label), among all classes of all tasks."""
        columns, probabilities = self.probabilities(data)
        return [columns[column] for column in probabilities.argmax(1).tolist()]

    def size(self) -> Size:
        return self.method.size()

    def export(self, task: str, path: str | PathLike[str], format: str = "torch") -> None:
        """Write `network(task)` as a file for `torch` or `onnx`, which takes uint8 if the task did, and else float32.

        `peft` writes the task as an adapter's folder.
        """
        name = self.find(task)
        info = self.tasks[name]
        format = choose("format", format, ["torch", "onnx", "peft"])
        if format == "peft":
            write_adapter(Path(path), self.method, name, info)
            return
        convert = exported if format == "torch" else exported_onnx
        dtype = torch.uint8 if info.reading else torch.float32
        write_atomically(Path(path), convert(self.network(name), info.shape, dtype))

    def save(self, path: str | PathLike[str], embed_base: bool = False, with_examples: bool = False) -> None:
        """Write one safetensors file, with all that prediction and further learning need but the user's code.

        A base from the Hub is only named, by its revision and digest, unless `embed_base` is set. The training
        examples that a method keeps for replay are written only `with_examples`.
        """
        method = self.method
        about = Description(
            model=self._model_name,
            method=self._method_name,
            shape=method.trainer.shape,
            pretrained=self.pretrained,
            seed=self.seed,
            recipe=asdict(self.recipe),
            settings=asdict(self.settings),
            tasks=self.tasks,
            identify=self._identify,
        )
        origin = persistence.Origin(is_own(self._model_name), isinstance(self._model, nn.Module), self._architecture)
        persistence.write(Path(path), about, method, origin, embed_base=embed_base, with_examples=with_examples)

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
            if given is None and is_own(str(saved)):
                raise InputError(
                    f"It was trained with the {kind} {saved!r}, which loading never imports. Pass {kind}=."
                )
        settings = dict(settings)
        options: dict[str, Any] = {"identify": about.identify}
        options |= {key: settings.pop(key) for key in ("identify", "progress", "bit_depth") if key in settings}
        is_embedded = model is None and about.architecture is not None
        if model is None:
            model = persistence.saved_model(about)
        self = cls(model, method or about.method, recipe="paper", seed=about.seed, device=device, **options)
        self.pretrained = about.pretrained
        if is_embedded:
            self._model_name = about.model
            self._architecture = about.architecture
        defaults = preset("paper", method=self._kind, pretrained=self.pretrained)
        self._configure(*persistence.resumed_settings(about, self._method_name, defaults, settings))
        build = find_model(self._model, tuple(about.shape))
        restored = persistence.restored_method(about, parts, build, self._new_method)
        if persistence.holds_initial_values(about, parts):
            self._model = restored.trainer.template
        self._adopt(restored)
        self.tasks = dict(about.tasks)
        return self


def _is_frozen(model: ModelSource) -> bool:
    """No task can train such a module, so its weights are the base."""
    parameters = list(model.parameters()) if isinstance(model, nn.Module) else []
    return bool(parameters) and not any(parameter.requires_grad for parameter in parameters)


@contextmanager
def _undone_on_failure(method: Method) -> Iterator[None]:
    """A method that does not forget leaves old tensors as they are, so those need no copy."""
    keep: Callable[[Tensors], Tensors] = snapshot if method.forgets else dict
    shared = keep(method.shared)
    memory = snapshot(method.memory)
    tasks = {name: snapshot(own) for name, own in method.tasks.items()} if method.forgets else dict(method.tasks)
    try:
        yield
    except BaseException:
        method.shared = shared
        method.memory = memory
        method.tasks = tasks
        raise


def _doubt(method: Method, task: str, examples: Examples, updates: int) -> str | None:
    """A message if the task is no better than chance on its own training examples. A few mostly settle it."""
    generator = torch.Generator().manual_seed(0)
    rows = torch.randperm(len(examples), generator=generator)[:_CHECKED_EXAMPLES].to(examples.labels.device)
    network = method.network(task)
    correct = 0
    seen = 0
    for block in rows.split(_CHECKED_AT_ONCE) if len(rows) > 2 * _CHECKED_AT_ONCE else [rows]:
        inputs, labels = examples.batch(block if len(block) > 1 else block.repeat(2))
        with torch.no_grad():
            logits = network(inputs.to(method.trainer.device))
        correct += int((logits.argmax(1).to(labels.device) == labels).sum())
        seen += len(labels)
        if is_above_chance(100 * correct / seen, logits.shape[1], seen, errors=3):
            return None
    return chance_message(task, 100 * correct / seen, logits.shape[1], seen, updates)
