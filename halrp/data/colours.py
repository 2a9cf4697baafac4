"""Random changes of colour, for images (N, C, H, W) with values from 0 to 1."""

import torch
from torch import Tensor

_BRIGHTNESS = 0.8  # per unit of `reach`
_JITTER = 0.4
_JITTER_CHANCE = 0.8
_GREY_CHANCE = 0.2


def _changes(images: Tensor, reach: float) -> Tensor:
    """Three shares for each image, from -`reach` to `reach`."""
    return reach * (2 * torch.rand(3, len(images), 1, 1, 1, device=images.device) - 1)


def _chosen(images: Tensor, chance: float) -> Tensor:
    return torch.rand(len(images), 1, 1, 1, device=images.device) < chance


def _luma(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    return (0.299 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def recoloured(images: Tensor, reach: float) -> Tensor:
    """A recipe's `colour`: scale saturation, contrast and brightness in one affine map, for any number of channels."""
    saturation, contrast, brightness = _changes(images, reach)
    grey = images.mean(1, keepdim=True)
    level = grey.mean((2, 3), keepdim=True)
    common = torch.addcmul(level * (_BRIGHTNESS * brightness - contrast), grey, -saturation * (1 + contrast))
    return torch.addcmul(common, images, (1 + saturation) * (1 + contrast))


def jittered(images: Tensor) -> Tensor:
    """PRD's views of RGB images. Most get those three changes, clipped after each, and some are turned grey."""
    factors = 1 + _changes(images, _JITTER)
    brightness, contrast, saturation = torch.where(_chosen(images, _JITTER_CHANCE), factors, 1.0)
    images = (images.contiguous() * brightness).clamp_(0, 1)
    mean = _luma(images.mean((2, 3), keepdim=True))
    images = images.mul_(contrast).add_(mean * (1 - contrast)).clamp_(0, 1)
    images = torch.addcmul(_luma(images) * (1 - saturation), images, saturation).clamp_(0, 1)
    return torch.where(_chosen(images, _GREY_CHANCE), _luma(images), images)
