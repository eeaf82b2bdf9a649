"""How Ascend's host code splits each operator's work over an NPU's cores; see docs/ascend.md.

This is integer arithmetic alone, and was not run on an NPU. `cores` is the number of vector cores and
`ub_bytes` one core's unified buffer. No work, or a buffer too small for one task, raises `InputError`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from onnx_bev._errors import InputError

__all__ = [
    "BevPoolV3Tiling",
    "GaussianTiling",
    "StackBallQueryTiling",
    "bev_pool_v3",
    "gaussian",
    "select_tmp_size",
    "stack_ball_query",
]


@dataclass(frozen=True)
class BevPoolV3Tiling:
    """Tasks of `avg_rank_num` ranks, the last of `tail_rank_num`; `tail_task_num` cores take one extra task."""

    used_core_num: int
    total_task_num: int
    avg_task_num: int
    tail_task_num: int
    avg_rank_num: int
    tail_rank_num: int


@dataclass(frozen=True)
class StackBallQueryTiling:
    """Centres for each core; the last core takes the tail, unless that is 0."""

    core_num: int
    center_xyz_per_core: int
    tail_center_xyz_per_core: int


@dataclass(frozen=True)
class GaussianTiling:
    """Boxes for each core and for the last, of which the buffer holds `single_process_task_num` at once."""

    used_core_num: int
    core_process_task_num: int
    last_core_process_task_num: int
    single_process_task_num: int


def _positive(**values: int) -> list[int]:
    """The values as Python ints, which cannot overflow."""
    for name, value in values.items():
        if not hasattr(value, "__index__") or value < 1:
            raise InputError(f"{name} is {value!r}, expected an integer of at least 1")
    return [operator.index(value) for value in values.values()]


def _ceil(a: int, b: int) -> int:
    return -(-a // b)


def _up(a: int, multiple: int) -> int:
    return _ceil(a, multiple) * multiple


def _fitting(tasks: int, ub_bytes: int) -> int:
    if tasks < 1:
        raise InputError(f"ub_bytes is {ub_bytes}, too small for one task")
    return tasks


def bev_pool_v3(ranks: int, channel: int, with_depth: bool, cores: int, ub_bytes: int) -> BevPoolV3Tiling:
    """The work split of BEVPoolV3 and of its gradient."""
    ranks, channel, cores, ub_bytes = _positive(ranks=ranks, channel=channel, cores=cores, ub_bytes=ub_bytes)
    most = 1024 if with_depth else _fitting((ub_bytes - 10240) // (8 * (channel + 1)) // 8 * 8, ub_bytes)
    per_task = min(ranks, most)
    tasks = _ceil(ranks, per_task)
    used = min(cores, tasks)
    return BevPoolV3Tiling(used, tasks, tasks // used, tasks % used, per_task, ranks - (tasks - 1) * per_task)


def stack_ball_query(centers: int, sample_num: int, cores: int) -> StackBallQueryTiling:
    """The work split of StackBallQuery."""
    centers, sample_num, cores = _positive(centers=centers, sample_num=sample_num, cores=cores)
    per_core = max(_ceil(centers, min(centers, cores)), _ceil(8, sample_num))
    return StackBallQueryTiling(_ceil(centers, per_core), per_core, centers % per_core)


def gaussian(num_objs: int, dim_size: int, num_max_objs: int, cores: int, ub_bytes: int) -> GaussianTiling:
    """The work split of Gaussian, for `num_objs` boxes of `dim_size` values."""
    num_objs, dim_size, num_max_objs, cores, ub_bytes = _positive(
        num_objs=num_objs, dim_size=dim_size, num_max_objs=num_max_objs, cores=cores, ub_bytes=ub_bytes
    )
    boxes = min(num_objs, num_max_objs)
    per_core = _up(_ceil(boxes, cores), 8)
    used = _ceil(boxes, per_core)
    at_once = _fitting((ub_bytes - 8192) // 4 // (2 * dim_size + 32), ub_bytes)
    return GaussianTiling(used, per_core, boxes - (used - 1) * per_core, at_once)


def select_tmp_size(
    src0_shape: Sequence[int],
    src1_shape: Sequence[int],
    mask_shape: Sequence[int],
    mask_type_size: int,
    reuse_mask: bool,
) -> tuple[int, int]:
    """The least and the greatest bytes of scratch that SelectWithBytesMask can use."""
    src0, src1, mask = (
        _positive(**{f"{name}[{axis}]": size for axis, size in enumerate(shape)})
        for name, shape in (("src0_shape", src0_shape), ("src1_shape", src1_shape), ("mask_shape", mask_shape))
    )
    source, scalar = (src1, src0) if math.prod(src0) == 1 and len(src1) == 2 else (src0, src1)
    if len(source) != 2 or math.prod(scalar) != 1:
        raise InputError(f"the sources have shapes {src0} and {src1}, expected one of rank 2 and one scalar")
    if len(mask) != 2:
        raise InputError(f"mask_shape is {mask}, expected rank 2")
    if mask_type_size not in (1, 2, 4):
        raise InputError(f"mask_type_size is {mask_type_size!r}, expected 1, 2 or 4")
    count = math.prod(source)
    copied = mask[1] > 1 and mask[1] != source[1] and not reuse_mask
    extra = _up(count * int(mask_type_size), 32) if copied else 0
    least, greatest = (max(1024, 2 * _up(elements, 32) + 512) + extra for elements in (min(count, 4096), count))
    return least, greatest
