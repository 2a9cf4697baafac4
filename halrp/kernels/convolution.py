"""The convolution layer that chooses its route."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from halrp.kernels.norm_pool import NormPool
from halrp.kernels.patches import gains_from_patches, patch_conv2d
from halrp.kernels.pixel_pairs import gains_from_pairs, paired_conv2d
from halrp.kernels.products import is_eager_float32
from halrp.kernels.spectral import Pair, is_spectral_cheaper, spectral_conv2d


class Conv2d(nn.Conv2d):
    """An `nn.Conv2d` that goes through patches, the Fourier domain or pairs of pixels, wherever one is cheaper."""

    is_replayable = False  # on a GPU a route's many small kernels pay only where a CUDA graph launches them
    feeds_norm_pool = False  # which on the CPU takes the spectral route's layout as it is

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding: Pair = self.padding  # type: ignore[assignment]
        has_choice = (input.is_cpu or self.is_replayable) and is_eager_float32(input, weight)
        if not (has_choice and self._fits(input, padding)):
            return super()._conv_forward(input, weight, bias)
        if gains_from_patches(input, weight):
            return patch_conv2d(input, weight, bias, padding)
        if is_spectral_cheaper(input.shape, weight.shape, padding, input.is_cpu):
            y = spectral_conv2d(input, weight, bias, padding)
            goes_straight_on = self.feeds_norm_pool and input.is_cpu and not self._forward_hooks
            return y if goes_straight_on else y.contiguous(memory_format=torch.channels_last)
        if gains_from_pairs(input, weight, padding):
            return paired_conv2d(input, weight, bias, padding)
        return super()._conv_forward(input, weight, bias)

    def _fits(self, input: Tensor, padding: Pair) -> bool:
        """Whether it is a channels-last batch of the layer's kind. torch has the clearest errors for wrong ones."""
        if input.dim() != 4 or input.stride(1) != 1 or input.shape[1] != self.in_channels:
            return False
        sides = zip(input.shape[2:], padding, self.kernel_size, strict=True)
        return all(size + 2 * margin >= kernel for size, margin, kernel in sides)


def use_routes(module: nn.Module, is_replayable: bool = False) -> None:
    """Let the plain convolutions of `module` choose their route."""
    for layer in module.modules():
        if (
            type(layer) is nn.Conv2d
            and (layer.stride, layer.dilation, layer.groups, layer.padding_mode) == ((1, 1), (1, 1), 1, "zeros")
            and isinstance(layer.padding, tuple)
        ):
            layer.__class__ = Conv2d
        if isinstance(layer, Conv2d):
            layer.is_replayable = is_replayable
    for layer, following in pairwise(module if isinstance(module, nn.Sequential) else []):
        if isinstance(layer, Conv2d):
            layer.feeds_norm_pool = type(following) is NormPool
