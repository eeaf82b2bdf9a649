"""SelectWithBytesMask."""

from __future__ import annotations

import torch
from torch import Tensor

from onnx_bev._errors import InputError
from onnx_bev._ops.select_with_bytes_mask.spec import SELECT_WITH_BYTES_MASK
from onnx_bev.torch._binding.apply import apply
from onnx_bev.torch._binding.library import differentiable

__all__ = ["select_with_bytes_mask"]


def select_with_bytes_mask(src0: Tensor | float, src1: Tensor | float, mask: Tensor) -> Tensor:
    """Take `src0` where the mask is zero, and `src1` elsewhere. Differentiable in both.

    It exports as SelectWithBytesMask.

    Args:
        src0: `[R, C]`; or, if `src1` is that, a number or a tensor of one element.
        src1: The other of the two.
        mask: `[R, at least C]`, of bools or integers.

    Returns:
        `[R, C]`, in the type of the larger source.

    Raises:
        InputError: The shapes do not fit together.
    """
    like = src0 if isinstance(src0, Tensor) else src1
    if not isinstance(like, Tensor):
        raise InputError(
            "select_with_bytes_mask: one of 'src0' and 'src1' must be a tensor of shape [R, C]"
        )
    zero, other = (
        source if isinstance(source, Tensor) else like.new_full((), source)
        for source in (src0, src1)
    )
    matrix = zero if zero.dim() == 2 else other
    return apply(SELECT_WITH_BYTES_MASK, zero, other, mask).to(matrix.dtype)


@differentiable(SELECT_WITH_BYTES_MASK)
def _backward(grad: Tensor, src0: Tensor, src1: Tensor, mask: Tensor) -> dict[str, Tensor]:
    other = mask[:, : grad.shape[1]].to(grad.device, torch.bool)
    grads = {}
    for name, source, unused in (("src0", src0, other), ("src1", src1, ~other)):
        taken = grad.masked_fill(unused, 0)
        grads[name] = taken if source.shape == grad.shape else taken.sum().reshape(source.shape)
    return grads
