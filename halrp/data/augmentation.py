"""Random changes to a batch of images (N, C, H, W) that leave their classes as they are."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from halrp.data.colours import recoloured
from halrp.settings import Recipe

_STRETCH = 0.5  # of the logarithm of each side, per unit of warp
_TURN = 0.6  # in radians, per unit of warp


@dataclass(frozen=True)
class Augmentation:
    """The recipe's fields of the same names."""

    flip: bool = False
    shift: int = 0
    warp: float = 0.0
    colour: float = 0.0

    def __bool__(self) -> bool:
        return bool(self.flip or self.shift or self.warp or self.colour)

    def __call__(self, images: Tensor) -> Tensor:
        """uint8 images come back as such, or else scaled to 0..1."""
        if images.dim() != 4 or not self:
            return images
        if not self.warp:
            images = _moved(images, self.flip, self.shift)
        if self.warp or self.colour:
            images = scaled(images)
        if self.warp:
            images = _warped(images, self.flip, self.shift, self.warp)
        return recoloured(images, self.colour) if self.colour else images


NONE = Augmentation()


def augmentation_of(recipe: Recipe) -> Augmentation:
    return Augmentation(recipe.flip, recipe.shift, recipe.warp, recipe.colour)


def scaled(images: Tensor) -> Tensor:
    """As floating point, one channel after another."""
    images = images.contiguous()
    return images / 255 if images.dtype == torch.uint8 else images.float()


def _moved(images: Tensor, flip: bool, shift: int) -> Tensor:
    """Mirror half of the images, and move each by up to `shift` pixels over black."""
    count, _, height, width = images.shape
    device = images.device
    pixels = images.permute(0, 2, 3, 1)
    if shift:
        padded = F.pad(pixels, (0, 0, shift, shift, shift, shift))
        top, left = torch.randint(2 * shift + 1, (2, count), device=device)
        crops = padded.unfold(1, height, 1).unfold(2, width, 1).permute(0, 1, 2, 4, 5, 3)
        pixels = crops[torch.arange(count, device=device), top, left]
    if flip:
        pixels = torch.where(torch.rand(count, 1, 1, 1, device=device) < 0.5, pixels.flip(2), pixels)
    return pixels.permute(0, 3, 1, 2)


def _warped(images: Tensor, flip: bool, shift: int, warp: float) -> Tensor:
    """Also zoom, stretch and turn each image, in one resampling. What lies outside it is its mirror image."""
    count, _, height, width = images.shape
    zoom, stretch, turn, side, right, down = 2 * torch.rand(6, count, device=images.device) - 1
    across = (warp * (zoom + _STRETCH * stretch)).exp()
    along = (warp * (zoom - _STRETCH * stretch)).exp()
    if flip:
        across = across.copysign(side)
    cos = (_TURN * warp * turn).cos()
    sin = (_TURN * warp * turn).sin()
    aspect = width / height
    x_row = (across * cos, -along * sin / aspect, right * (2 * shift / width))
    y_row = (across * sin * aspect, along * cos, down * (2 * shift / height))
    grid = F.affine_grid(torch.stack([*x_row, *y_row], 1).view(count, 2, 3), list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, "nearest", "reflection", align_corners=False)
