"""The image size and normalisation that a checkpoint was trained with."""

from typing import Any

from halrp.checkpoints.sources import Source, locate
from halrp.errors import InputError

_USUAL_SIZE = 224
_IMAGENET: dict[str, Any] = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_CENTRED: dict[str, Any] = {"image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5]}


def inputs_of(name: str, image_size: int | None = None) -> dict[str, Any]:
    """`image_size`, `image_mean` and `image_std`, for pixels in 0..1. No weights are read."""
    if image_size is not None and (type(image_size) is not int or image_size < 1):
        raise InputError(f"image_size: {image_size!r} must be a whole number of pixels.")
    source = locate(name)
    config = source.json("config.json") or {}
    try:
        stated = _of_timm(config["pretrained_cfg"]) if "pretrained_cfg" in config else _of_processor(source, config)
    except (LookupError, TypeError, ValueError, ArithmeticError) as error:
        raise InputError(f"{name}: its image size and normalisation cannot be read: {error!r}") from error
    return stated | {"image_size": image_size or stated["image_size"]}


def _of_timm(stated: dict[str, Any]) -> dict[str, Any]:
    return {"image_size": stated["input_size"][-1], "image_mean": stated["mean"], "image_std": stated["std"]}


def _of_processor(source: Source, config: dict[str, Any]) -> dict[str, Any]:
    """What the preprocessor leaves out is what the family's published checkpoints have."""
    processor = source.json("preprocessor_config.json")
    if processor is None:
        processor = (source.json("processor_config.json") or {}).get("image_processor", {})
    usual = _CENTRED if config.get("model_type") in ("vit", "beit", "siglip") else _IMAGENET
    stated: dict[str, Any] = usual | {key: value for key, value in processor.items() if value is not None}
    if not stated.get("do_normalize", True):
        stated |= {"image_mean": 0.0, "image_std": 1.0}
    white = 255 * stated.get("rescale_factor", 1 / 255) if stated.get("do_rescale", True) else 255
    crop = stated.get("crop_size") if stated.get("do_center_crop", True) else None
    size = crop or stated.get("size") or config.get("image_size") or _USUAL_SIZE
    channels = config.get("num_channels", 3)
    return {
        "image_size": _side(size),
        "image_mean": [value / white for value in _per_channel(stated["image_mean"], channels)],
        "image_std": [value / white for value in _per_channel(stated["image_std"], channels)],
    }


def _per_channel(values: float | list[float], channels: int) -> list[float]:
    return values[:channels] if isinstance(values, list) else [values] * channels


def _side(size: int | list[int] | dict[str, int]) -> int:
    if isinstance(size, dict):
        return size.get("shortest_edge") or size["height"]
    return size[0] if isinstance(size, list) else size
