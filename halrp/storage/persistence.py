"""A `Learner`'s way into a file and back: what is written of its model, and what it goes on with once loaded."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from halrp.checkpoints import loading
from halrp.checkpoints.sources import is_checkpoint, is_on_hub
from halrp.errors import InputError
from halrp.method import Method
from halrp.network import Tensors
from halrp.storage import saving, state
from halrp.storage.saving import Description

Build = Callable[[], nn.Module]


@dataclass(frozen=True)
class Origin:
    """Where a learner's model came from, which decides what a file must hold of it."""

    is_own: bool  # the user's code builds it
    is_module: bool  # it came built, so its initial values cannot be drawn again
    architecture: dict[str, Any] | None  # of a checkpoint that came embedded in a file


def write(
    path: Path, about: Description, method: Method, origin: Origin, *, embed_base: bool, with_examples: bool
) -> None:
    about = state.with_model_facts(about, method, origin.is_own)
    parts = state.stored_parts(method, with_start=about.pretrained or origin.is_module)
    if not with_examples:
        parts = state.without_examples(parts)
    if is_on_hub(about.model) and not embed_base and origin.architecture is None:
        about, parts = state.without_base(about, parts, method)
    elif is_checkpoint(about.model):
        architecture = origin.architecture or loading.describe(about.model, about.shape[1])
        about = replace(about, architecture=architecture)
    saving.save(path, about, parts)


def saved_model(about: Description) -> str | Build:
    """Its name, or what builds it where the file has its architecture."""
    return about.model if about.architecture is None else partial(loading.rebuild, about.architecture)


def resumed_settings(
    about: Description, method_name: str, defaults: Mapping[str, Any], chosen: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """For the tasks that are learned from here on: the values to start from, and those that count as chosen."""
    saved = about.recipe | about.settings
    unknown = set(saved) - set(defaults)
    if unknown:
        raise InputError(f"It was trained with {about.method!r}, and {method_name} has no {min(unknown)!r}.")
    values = {**defaults, **saved, "running_statistics": defaults["running_statistics"]}
    # A sweep's validation share and lagging statistics serve a published protocol, and no new task.
    saved.pop("running_statistics", None)
    saved.pop("validation", None)
    # A warm-up that was chosen long shrinks only with the epochs.
    return values, dict(chosen) if "epochs" in chosen else saved | dict(chosen)


def restored_method(
    about: Description,
    parts: Mapping[str, Tensors],
    build: Build,
    new_method: Callable[[Build, tuple[int, ...]], Method],
) -> Method:
    if about.frozen is not None:
        build = partial(state.frozen_as_saved, build, set(about.frozen))
    method = new_method(build, tuple(about.shape))
    state.restore_state(method, about, parts)
    return method


def holds_initial_values(about: Description, parts: Mapping[str, Tensors]) -> bool:
    """Whether new tasks start from the restored model's values, and not from those that its code gives."""
    return "start" in parts and not about.base_digest
