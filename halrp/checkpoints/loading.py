"""A checkpoint as a body from pixels to features. Only the installed library's own classes are ever built."""

import copy
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from halrp.checkpoints.preprocessing import inputs_of
from halrp.checkpoints.sources import locate, needed
from halrp.errors import InputError
from halrp.garbage import collected_after

# Entries of a config that name code or files to load, or that would change what the model returns.
_IGNORED = ("auto_map", "attn_implementation", "experts_implementation", "quantization", "transformers_weights")
_IGNORED_PREFIXES = ("output_hidden", "output_attentions", "return_dict", "id2label", "label2id", "label_")


class Backbone(nn.Module):
    """`model` is the library's image classifier without its last layer, so features are what that layer would read.

    `head` names the place of that layer in `model`. It is None where the library has no classifier for the family.
    """

    name = ""  # pinned
    image_size: int
    image_mean: list[float]
    image_std: list[float]

    def __init__(self, model: nn.Module, head: str | None) -> None:
        super().__init__()
        self.model = model
        self.head = head
        interpolates = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if interpolates else {}

    def forward(self, pixels: Tensor) -> Tensor:
        output = self.model(pixels, **self.options)
        if isinstance(output, Tensor):
            return output
        for key in ("logits", "pooler_output"):
            if output.get(key) is not None:
                return output[key].flatten(1)
        hidden = output.last_hidden_state
        return hidden.mean((2, 3)) if hidden.dim() == 4 else hidden.mean(1)


def load(name: str, image_size: int | None = None) -> Backbone:
    """The caller's own copy, in float32 and evaluation mode.

    The weights are mapped from their files, so asking again is cheap, and no spare copy has to stay in memory.
    """
    source = locate(name)
    about = describe(name, image_size)
    if "pretrained_cfg" not in about["config"]:
        _transformers_class(source.name, about["config"])  # refuse a model of text before it is downloaded
    return _stating(_build(source.name, about["config"], source.weights()[0], _fixed_size(about)), about)


def describe(name: str, image_size: int | None = None) -> dict[str, Any]:
    """All that `rebuild` needs, as JSON values."""
    source = locate(name)
    config = _cleaned(source.json("config.json") or {})
    return {"name": source.name, "config": config, "inputs": inputs_of(name, image_size)}


def rebuild(about: dict[str, Any]) -> Backbone:
    """The body that `describe` described, with random weights. It needs neither the files nor the network."""
    return _stating(_build(about["name"], _cleaned(about["config"]), None, _fixed_size(about)), about)


def _cleaned(config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _cleaned(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not key.lstrip("_").startswith(_IGNORED + _IGNORED_PREFIXES)
    }


def _fixed_size(about: dict[str, Any]) -> int | None:
    """timm's transformers are built for one size."""
    is_fixed = about["config"].get("pretrained_cfg", {}).get("fixed_input_size")
    return about["inputs"]["image_size"] if is_fixed else None


def _stating(body: Backbone, about: dict[str, Any]) -> Backbone:
    body.name = about["name"]
    body.image_size = about["inputs"]["image_size"]
    body.image_mean = list(about["inputs"]["image_mean"])
    body.image_std = list(about["inputs"]["image_std"])
    return body


def _build(name: str, config: dict[str, Any], weights: Path | None, size: int | None) -> Backbone:
    try:
        with torch.random.fork_rng([]):
            if "pretrained_cfg" in config:
                return _of_timm(config, weights, size).eval()
            return _of_transformers(name, config, weights).eval()
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{name} cannot be loaded: {type(error).__name__}: {error!s:.600}") from error


def _of_timm(config: dict[str, Any], weights: Path | None, size: int | None) -> Backbone:
    timm = needed("timm", "timm")
    if not timm.is_model(config["architecture"]) or ":" in config["architecture"]:
        raise ValueError(f"this timm has no architecture {config['architecture']!r}")
    stated = {key: config["pretrained_cfg"].get(key) for key in ("first_conv", "classifier", "num_classes")}
    options = config.get("model_args", {})
    options = {key: value for key, value in options.items() if not key.startswith(("checkpoint", "pretrained"))}
    options |= {"img_size": size} if size else {}
    options |= {"pretrained": weights is not None, "pretrained_cfg": stated | {"file": weights and str(weights)}}
    model = timm.create_model(config["architecture"], **options | {"num_classes": 0})
    return Backbone(model, stated["classifier"] if isinstance(stated["classifier"], str) else None)


@collected_after()
def _transformers_class(name: str, values: dict[str, Any]) -> tuple[Any, Any]:
    """The class to build, and its config."""
    transformers = needed("transformers", "pretrained")
    family = values.get("model_type")
    if family not in transformers.CONFIG_MAPPING:
        raise InputError(
            f"{name}: transformers {transformers.__version__} has no model of type {family!r}, "
            "and a checkpoint's own code is never run."
        )
    try:
        config = transformers.CONFIG_MAPPING[family].from_dict(copy.deepcopy(values))
    except Exception as error:
        raise InputError(f"{name}: its config.json is not valid: {error!s:.600}") from error
    for classes in (transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING, transformers.MODEL_MAPPING):
        found = classes.get(type(config), None)
        kind = found[0] if isinstance(found, tuple) else found
        if getattr(kind, "main_input_name", None) == "pixel_values":
            return kind, config
    raise InputError(f"{name} is a {family} model, which does not take images.")


def _of_transformers(name: str, values: dict[str, Any], weights: Path | None) -> Backbone:
    kind, config = _transformers_class(name, values)
    absent: set[str] = set()
    if weights is None:
        model = kind(config).float()
    else:
        with _quiet_transformers():
            model, report = kind.from_pretrained(
                weights.parent,
                config=config,
                dtype=torch.float32,
                use_safetensors=True,
                local_files_only=True,
                use_kernels=False,  # or a GPU may get layers from the Hub, whose code no key or saved file knows of
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
        absent = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    layers = [path for path, layer in model.named_modules() if isinstance(layer, nn.Linear)]
    head = next((path for path in reversed(layers) if path.partition(".")[0] == "classifier"), None)
    if head is not None:
        model.set_submodule(head, nn.Identity())
    if any(path.startswith("pooler.") for path in layers):  # it is trained for another purpose, if at all
        model.pooler = None
    absent = {key for key in absent & set(model.state_dict()) if not key.endswith("mask_token")}
    if absent:
        raise InputError(f"{name} lacks {len(absent)} of the weights that its config.json asks for: {min(absent)}...")
    return Backbone(model, head)


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """It would report the head as unused or as newly made, and the head is dropped."""
    logging = needed("transformers", "pretrained").logging
    verbosity = logging.get_verbosity()
    has_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()
