"""The activations that spconv can fuse into a layer."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from onnx_bev.torch._binding.unsupported import Unsupported


def fused_activation(act_type: Any, alpha: float) -> Callable[[Tensor], Tensor] | None:
    """The function for a member of cumm's `Activation`, if any.

    It goes by the member's name, so that cumm need not be installed.
    """
    name = getattr(act_type, "name", act_type)
    if not name or name == "None_":
        return None
    if name == "ReLU":
        return torch.relu
    if name == "Sigmoid":
        return torch.sigmoid
    if name == "LeakyReLU":
        return functools.partial(torch.nn.functional.leaky_relu, negative_slope=alpha)
    raise Unsupported(f"the 'act_type' {name}")
