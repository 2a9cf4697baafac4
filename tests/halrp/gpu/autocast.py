"""CUDA's autocast for the stand-in. The CPU's casts other operations, such as all of `torch.linalg`."""

from functools import partial

import torch
from torch import Tensor

_KEY = "AutocastPrivateUse1"
# From the lists in torch's `ATen/autocast_mode.h`, without the recurrent cells and the rarer losses.
_LOWERED = """
    conv1d conv2d conv3d convolution prelu addmm addmv addr matmul einsum mm mv linalg_vecdot linear addbmm baddbmm bmm
    linalg_multi_dot scaled_dot_product_attention
"""
_IN_FLOAT32 = """
    acos asin cosh erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt sinh tan pow.Tensor_Scalar pow.Tensor_Tensor
    pow.Scalar softplus layer_norm native_layer_norm rms_norm group_norm cosine_similarity nll_loss kl_div l1_loss
    mse_loss binary_cross_entropy_with_logits dist pdist cdist renorm logsumexp upsample_nearest2d upsample_bilinear2d
    upsample_bicubic2d prod prod.dim_int softmax.int log_softmax.int cumprod cumsum linalg_vector_norm sum
    sum.dim_IntList
"""
_PROMOTED = "addcdiv addcmul atan2 bilinear cross dot vdot grid_sampler index_put tensordot scatter_add"


def _is_eligible(value):
    return isinstance(value, Tensor) and value.dtype in (torch.float32, torch.bfloat16) and not value.is_cpu


def _cast(value, dtype):
    if isinstance(value, list | tuple):
        return [_cast(each, dtype) for each in value]
    return value.to(dtype) if _is_eligible(value) else value


def _run(device_type, operation, dtype, *arguments, **options):
    """Without a `dtype`, in the widest of the arguments'."""
    if dtype is None:
        is_wide = any(_is_eligible(each) and each.dtype == torch.float32 for each in arguments)
        dtype = torch.float32 if is_wide else torch.bfloat16
    torch.set_autocast_enabled(device_type, False)
    try:
        return operation(*_cast(arguments, dtype), **options)
    finally:
        torch.set_autocast_enabled(device_type, True)


def install(device_type):
    """Returns the libraries, which must be kept."""
    others = torch.library.Library("_", "IMPL")
    others.fallback(torch.library.fallthrough_kernel, _KEY)
    casting = torch.library.Library("aten", "IMPL")
    for names, dtype in ((_LOWERED, torch.bfloat16), (_IN_FLOAT32, torch.float32), (_PROMOTED, None)):
        for name in names.split():
            packet, _, overload = name.partition(".")
            operation = getattr(getattr(torch.ops.aten, packet), overload or "default")
            casting.impl(operation, partial(_run, device_type, operation, dtype), _KEY)
    return others, casting
