"""How Ascend's host code splits each operator's work over an NPU's cores; see docs/deploying.md.

This is integer arithmetic alone, and was not run on an NPU.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeVar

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


_Tiling = TypeVar("_Tiling")
_WORKSPACE_BYTES = 16 * 2**20
_BALL_QUERY_KEYS = {"float32": 1, "float16": 2}


# Callers build, compare and unpack the results by their dataclass fields, so those are fixed for
# good. The rest of a tiling is declared in plain base classes, whose attributes are not fields.
class _BevPoolV3Extras:
    channel: int | None = None
    tiling_key: int | None = None


class _StackBallQueryExtras:
    total_idx_length: int | None = None
    tiling_key: int | None = None


def _with_extras(tiling: _Tiling, **extras: int) -> _Tiling:
    vars(tiling).update(extras)
    return tiling


@dataclass(frozen=True)
class BevPoolV3Tiling(_BevPoolV3Extras):
    """The work split of BEVPoolV3 and of its gradient.

    Attributes:
        used_core_num: Cores that have work.
        total_task_num: Tasks in all.
        avg_task_num: Tasks for each core.
        tail_task_num: Cores that take one more task.
        avg_rank_num: Points in a task.
        tail_rank_num: Points in the last task.
        channel: The channels. Like `tiling_key`, it is no dataclass field.
        tiling_key: Which kernel runs: 1 with depth, 0 without.
    """

    used_core_num: int
    total_task_num: int
    avg_task_num: int
    tail_task_num: int
    avg_rank_num: int
    tail_rank_num: int


@dataclass(frozen=True)
class StackBallQueryTiling(_StackBallQueryExtras):
    """The work split of StackBallQuery.

    Attributes:
        core_num: Cores that have work.
        center_xyz_per_core: Centres for each core.
        tail_center_xyz_per_core: Centres for the last core, or 0 if it has a full share.
        total_idx_length: Elements of the output. Like the next two, it is no dataclass field.
        tiling_key: Which kernel runs: 1 for float32, 2 for float16.
        workspace_bytes: The workspace that the operator asks for.
    """

    core_num: int
    center_xyz_per_core: int
    tail_center_xyz_per_core: int
    workspace_bytes: ClassVar[int] = _WORKSPACE_BYTES


@dataclass(frozen=True)
class GaussianTiling:
    """The work split of Gaussian.

    Attributes:
        used_core_num: Cores that have work.
        core_process_task_num: Boxes for each core.
        last_core_process_task_num: Boxes for the last core.
        single_process_task_num: Boxes that a core's buffer holds at once.
        workspace_bytes: The workspace that the operator asks for. It is no dataclass field.
    """

    used_core_num: int
    core_process_task_num: int
    last_core_process_task_num: int
    single_process_task_num: int
    workspace_bytes: ClassVar[int] = _WORKSPACE_BYTES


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


def bev_pool_v3(
    ranks: int, channel: int, with_depth: bool, cores: int, ub_bytes: int
) -> BevPoolV3Tiling:
    """Split the work of BEVPoolV3 or of its gradient.

    Args:
        ranks: The points, which is the length of `ranks_bev`.
        channel: The channels.
        with_depth: Whether the node has a `depth` input.
        cores: The NPU's vector cores.
        ub_bytes: One core's unified buffer.

    Returns:
        The split.

    Raises:
        InputError: A number is below 1, or the buffer is too small for one task.
    """
    ranks, channel, cores, ub_bytes = _positive(
        ranks=ranks, channel=channel, cores=cores, ub_bytes=ub_bytes
    )
    if with_depth:
        most_ranks = 1024
    else:
        fitting_ranks = (ub_bytes - 10240) // (8 * (channel + 1))
        most_ranks = _fitting(fitting_ranks // 8 * 8, ub_bytes)
    per_task = min(ranks, most_ranks)
    tasks = _ceil(ranks, per_task)
    used_cores = min(cores, tasks)
    split = BevPoolV3Tiling(
        used_core_num=used_cores,
        total_task_num=tasks,
        avg_task_num=tasks // used_cores,
        tail_task_num=tasks % used_cores,
        avg_rank_num=per_task,
        tail_rank_num=ranks - (tasks - 1) * per_task,
    )
    return _with_extras(split, channel=channel, tiling_key=1 if with_depth else 0)


def stack_ball_query(
    centers: int, sample_num: int, cores: int, *, dtype: str = "float32"
) -> StackBallQueryTiling:
    """Split the work of StackBallQuery.

    Args:
        centers: The centres of all frames.
        sample_num: Points for each ball.
        cores: The NPU's vector cores.
        dtype: The coordinates' type, "float32" or "float16".

    Returns:
        The split.

    Raises:
        InputError: A number is below 1, or `dtype` is another type.
    """
    centers, sample_num, cores = _positive(centers=centers, sample_num=sample_num, cores=cores)
    if str(dtype) not in _BALL_QUERY_KEYS:
        raise InputError(f"dtype is {dtype!r}, expected 'float32' or 'float16'")
    per_core = max(_ceil(centers, min(centers, cores)), _ceil(8, sample_num))
    split = StackBallQueryTiling(
        core_num=_ceil(centers, per_core),
        center_xyz_per_core=per_core,
        tail_center_xyz_per_core=centers % per_core,
    )
    key = _BALL_QUERY_KEYS[str(dtype)]
    return _with_extras(split, total_idx_length=centers * sample_num, tiling_key=key)


def gaussian(
    num_objs: int, dim_size: int, num_max_objs: int, cores: int, ub_bytes: int
) -> GaussianTiling:
    """Split the work of Gaussian.

    Args:
        num_objs: The boxes given.
        dim_size: The values of one box.
        num_max_objs: The boxes kept.
        cores: The NPU's vector cores.
        ub_bytes: One core's unified buffer.

    Returns:
        The split.

    Raises:
        InputError: A number is below 1, or the buffer is too small for one box.
    """
    num_objs, dim_size, num_max_objs = _positive(
        num_objs=num_objs, dim_size=dim_size, num_max_objs=num_max_objs
    )
    cores, ub_bytes = _positive(cores=cores, ub_bytes=ub_bytes)
    boxes = min(num_objs, num_max_objs)
    per_core = _up(_ceil(boxes, cores), 8)
    used_cores = _ceil(boxes, per_core)
    at_once = (ub_bytes - 8192) // 4 // (2 * dim_size + 32)
    return GaussianTiling(
        used_core_num=used_cores,
        core_process_task_num=per_core,
        last_core_process_task_num=boxes - (used_cores - 1) * per_core,
        single_process_task_num=_fitting(at_once, ub_bytes),
    )


def _sizes(name: str, shape: Sequence[int]) -> list[int]:
    return _positive(**{f"{name}[{axis}]": size for axis, size in enumerate(shape)})


def select_tmp_size(
    src0_shape: Sequence[int],
    src1_shape: Sequence[int],
    mask_shape: Sequence[int],
    mask_type_size: int,
    reuse_mask: bool,
) -> tuple[int, int]:
    """Find how much scratch memory SelectWithBytesMask can use.

    Args:
        src0_shape: The shape of `src0`. One source has rank 2, and the other is a scalar.
        src1_shape: The shape of `src1`.
        mask_shape: The shape of the mask, of rank 2.
        mask_type_size: The bytes in an element of the mask: 1, 2 or 4.
        reuse_mask: Whether the kernel may overwrite the mask.

    Returns:
        The least and the greatest number of bytes.

    Raises:
        InputError: A shape or `mask_type_size` is not as described.
    """
    src0, src1 = _sizes("src0_shape", src0_shape), _sizes("src1_shape", src1_shape)
    mask = _sizes("mask_shape", mask_shape)
    scalar_first = math.prod(src0) == 1 and len(src1) == 2
    source, scalar = (src1, src0) if scalar_first else (src0, src1)
    if len(source) != 2 or math.prod(scalar) != 1:
        raise InputError(
            f"the sources have shapes {src0} and {src1}, expected one of rank 2 and one scalar"
        )
    if len(mask) != 2:
        raise InputError(f"mask_shape is {mask}, expected rank 2")
    if mask_type_size not in (1, 2, 4):
        raise InputError(f"mask_type_size is {mask_type_size!r}, expected 1, 2 or 4")

    count = math.prod(source)
    mask_is_copied = mask[1] > 1 and mask[1] != source[1] and not reuse_mask
    mask_bytes = _up(count * int(mask_type_size), 32) if mask_is_copied else 0

    def scratch(elements: int) -> int:
        return max(1024, 2 * _up(elements, 32) + 512) + mask_bytes

    return scratch(min(count, 4096)), scratch(count)
