"""Every version of every operator, ours and the user's, and the one way to add one.

`register` installs all that follows from a spec. Most layers are slow to import, so each joins in
when it is first used, through `install_with`: the session's Python custom ops, PyTorch's operators
and their export, and the references.
"""

from __future__ import annotations

import importlib
import threading
from collections.abc import Callable

from onnx_bev._opdef import DOMAIN, Operator, schema

_FOLDERS = (
    "bev_pool_v3",
    "bev_pool_v3_grad",
    "stack_ball_query",
    "stack_ball_query_3",
    "gaussian",
    "draw_gaussian_to_heatmap",
    "select_with_bytes_mask",
    "voxelization",
    "furthest_point_sampling",
    "furthest_point_sampling_with_dist",
    "stack_group_points",
    "rotated_box_nms",
    "multi_scale_deformable_attn",
    "sparse_neighbors",
    "sparse_conv",
    "stack_knn",
    "dynamic_scatter",
    "points_in_box",
    "boxes_overlap_bev",
    "voxel_query",
    "stack_furthest_point_sampling",
    "vector_pool",
    "stack_local_knn",
)
"""Each has a `spec.py`, whose Operator has the folder's name in capitals."""

OPERATORS: list[Operator] = []
"""The operators of our domain. Only `register` adds to it."""
INSTALLED: list[Operator] = []
"""Those, and every definition that a user has made. One that was replaced may still be in use."""
_custom: dict[tuple[str, str], Operator] = {}

_installers: list[Callable[[Operator], None]] = [schema.install]
_lock = threading.RLock()


def register(op: Operator) -> None:
    """Make an operator known everywhere. It may be called at any time, also while sessions run."""
    with _lock:
        if op in INSTALLED:
            return
        for install in _installers:
            install(op)
        INSTALLED.append(op)
        if op.is_custom:
            _custom[op.domain, op.name] = op
        else:
            OPERATORS.append(op)


def install_with(install: Callable[[Operator], None]) -> None:
    """Call `install` for every operator: now for those registered, and later for each new one."""
    with _lock:
        for op in INSTALLED:
            install(op)
        _installers.append(install)


def custom_operator(domain: str, op_type: str) -> Operator | None:
    """A user's latest definition of a node."""
    return _custom.get((domain, op_type))


def custom_names(domain: str) -> list[str]:
    return [op_type for home, op_type in list(_custom) if home == domain]


def is_ours(domain: str, op_type: str) -> bool:
    """Whether a node is for our specs to judge: it is in our domain, or a user has defined it."""
    return domain == DOMAIN or (domain, op_type) in _custom


def newest_opset() -> int:
    return max(op.since for op in OPERATORS)


def operators(opset: int | None = None) -> dict[str, Operator]:
    """The newest version of each operator that `opset` has, by name."""
    oldest_first = sorted(OPERATORS, key=lambda op: op.since)
    return {op.name: op for op in oldest_first if opset is None or op.since <= opset}


for _folder in _FOLDERS:
    register(getattr(importlib.import_module(f"{__package__}.{_folder}.spec"), _folder.upper()))
