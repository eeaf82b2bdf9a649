"""Finding out what rounding can do to a model's results, by doing more of it.

No formula gives an element's rounding error: 0.001 may be exact, or what is left of two sums of a
million. So the model runs again with each operation's operands off by a small random share. What
that does not move, rounding did not move either.
"""

from __future__ import annotations

import itertools
from typing import Any

import torch
from torch import Tensor

from onnx_bev.torch._export.modes import Call, Mode, share_memory, tensors_in

RUNS = ((1e-5, 0), (-1e-5, 0), (1e-5, 1), (-1e-5, 1), (1e-4, 2), (-1e-4, 2))
"""Each run's share and seed. float32 rounds by 6e-8. Pairs push a near tie to both of its sides."""

_MOVE_DATA = {"__getitem__", "cat", "clone", "contiguous", "float", "pad", "stack", "to"}
_MOVE_DATA |= {"gather", "masked_fill", "repeat", "reshape", "voxelization.default"}
_MOVE_DATA |= {"max", "max_pool2d", "relu"}
_NEVER_VIEWS = ("batch_norm", "conv", "linear", "matmul", "sparse_conv")
"""These are too slow to call twice."""
_APPROXIMATED = {"cos", "elu", "erf", "gelu", "sigmoid", "silu", "sin", "softplus", "tanh"}
"""onnxruntime's are off by up to about 2e-7, also where the result is far smaller than that."""
_LARGEST_COUNT = 2**20
_MOST_DRAWN = 65521
"""Drawing is slow, so a large tensor's noise repeats. A prime lines up with no axis."""


class Perturbing(Mode):
    def __init__(self, share: float, seed: int) -> None:
        super().__init__()
        self._share = share
        self._seeds = itertools.count(seed << 20)
        self._generator = torch.Generator()

    def handle(self, call: Call) -> Any:
        if not call.name.startswith(_NEVER_VIEWS):
            result = call.run()
            if call.name in _MOVE_DATA or not _makes_new_tensors(call, result):
                return result
        # A seed for each call keeps a pair of runs in step after their sizes have come to differ.
        self._generator.manual_seed(next(self._seeds))
        result = call.with_tensors(self._perturbed).run()
        if call.name in _APPROXIMATED:
            return result + self._noise(result) * self._share / 10
        return result

    def _noise(self, like: Tensor) -> Tensor:
        count = like.numel()
        drawn = torch.empty(min(count, _MOST_DRAWN)).uniform_(-1, 1, generator=self._generator)
        noise = drawn.repeat(1 + count // _MOST_DRAWN)[:count]
        return noise.reshape(like.shape).to(like.device, like.dtype)

    def _perturbed(self, tensor: Tensor) -> Tensor:
        if isinstance(tensor, torch.nn.Parameter):  # large, and always met by a perturbed operand
            return tensor
        # An expanded tensor would take its full size in memory.
        if not tensor.is_floating_point() or tensor.is_sparse or 0 in tensor.stride():
            return tensor
        # A coarser type needs a share that it can hold.
        share = self._share * max(1, 4 * torch.finfo(tensor.dtype).eps / abs(self._share))
        perturbed = torch.addcmul(tensor, tensor, self._noise(tensor), value=share)
        # A whole number is a count or an index that no runtime would round.
        is_whole = (tensor.frac() == 0) & (tensor.abs() < _LARGEST_COUNT)
        return torch.where(is_whole | tensor.isinf(), tensor, perturbed)


def _makes_new_tensors(call: Call, result: Any) -> bool:
    """Only such a call can be made again: it changes nothing, and its result is no view."""
    results = list(tensors_in(result))
    pairs = ((new, old) for new in results for old in call.tensors)
    return bool(results) and not any(share_memory(new, old) for new, old in pairs)
