"""Every version of every operator of the domain, and the one way to add one.

`register` installs all that follows from a spec. Most layers are slow to import, so each joins in
when it is first used, through `install_with`: the session's Python custom ops, PyTorch's operators
and their export, and the references.
"""

from __future__ import annotations

import importlib
import threading
from collections.abc import Callable

from onnx_bev._opdef import Operator, schema

_FOLDERS = (
    "bev_pool_v3",
    "bev_pool_v3_grad",
    "stack_ball_query",
    "gaussian",
    "draw_gaussian_to_heatmap",
    "select_with_bytes_mask",
    "voxelization",
    "furthest_point_sampling",
    "stack_group_points",
    "rotated_box_nms",
    "multi_scale_deformable_attn",
    "sparse_neighbors",
    "sparse_conv",
    "stack_knn",
    "voxel_query",
    "stack_furthest_point_sampling",
    "vector_pool",
    "stack_local_knn",
)
"""Each has a `spec.py`, whose Operator has the folder's name in capitals."""

OPERATORS: list[Operator] = []
"""The operators that are installed in every layer. Only `register` adds to it."""

_installers: list[Callable[[Operator], None]] = [schema.install]
_lock = threading.RLock()


def register(op: Operator) -> None:
    """Make an operator known everywhere. It may be called at any time, also while sessions run."""
    with _lock:
        if op in OPERATORS:
            return
        for install in _installers:
            install(op)
        OPERATORS.append(op)


def install_with(install: Callable[[Operator], None]) -> None:
    """Call `install` for every operator: now for those registered, and later for each new one."""
    with _lock:
        for op in OPERATORS:
            install(op)
        _installers.append(install)


def newest_opset() -> int:
    return max(op.since for op in OPERATORS)


def operators(opset: int | None = None) -> dict[str, Operator]:
    """The newest version of each operator that `opset` has, by name."""
    oldest_first = sorted(OPERATORS, key=lambda op: op.since)
    return {op.name: op for op in oldest_first if opset is None or op.since <= opset}


for _folder in _FOLDERS:
    register(getattr(importlib.import_module(f"{__package__}.{_folder}.spec"), _folder.upper()))
