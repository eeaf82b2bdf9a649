from __future__ import annotations

import math

import numpy as np

from onnx_bev._opdef import (
    BOOL,
    I32,
    INT_LIST,
    Array,
    Attribute,
    Check,
    Operator,
    Sizes,
    TensorSpec,
)
from onnx_bev._opdef.shapes import known, show
from onnx_bev._ops.sparse_neighbors.geometry import Geometry

MOST_KEYS = 2**62
_MOST_TAPS = 2**15
_LISTS = ("spatial_shape", "kernel_shape", "strides", "pads", "dilations")


def _window_problem(sizes: Sizes) -> str | None:
    """What is wrong with the attributes together. They are valid one by one."""
    dimensions = len(sizes["spatial_shape"])
    if dimensions not in (2, 3):
        return f"attribute 'spatial_shape' has {dimensions} sizes, expected 2 or 3"
    for name in _LISTS:
        if sizes[name] is not None and len(sizes[name]) != dimensions:
            return f"attribute {name!r} is {show(sizes[name])}, expected {dimensions} sizes"
    if sizes["submanifold"]:
        if any(size % 2 == 0 for size in sizes["kernel_shape"]):
            kernel = show(sizes["kernel_shape"])
            return f"attribute 'kernel_shape' is {kernel}, but a submanifold kernel must be odd"
        for name, default in (("strides", 1), ("pads", 0)):
            if set(sizes[name] or ()) - {default}:
                return (
                    f"attribute {name!r} is {show(sizes[name])}, but a submanifold layer has none"
                )
    return _limit_problem(_geometry(sizes))


def _limit_problem(geometry: Geometry) -> str | None:
    if geometry.taps > _MOST_TAPS:
        return f"attribute 'kernel_shape' has more than {_MOST_TAPS} taps"
    if math.prod(geometry.padded_shape) > MOST_KEYS:
        return "attribute 'spatial_shape' has more than 2^62 cells with its padding"
    if not all(1 <= size < 2**31 for size in geometry.output_shape):
        grid = show(geometry.output_shape)
        return f"the attributes give an output grid of {grid}, but a size is from 1 to 2^31 - 1"
    return None


def _geometry(sizes: Sizes) -> Geometry:
    return Geometry.of(**{name: sizes[name] for name in (*_LISTS, "submanifold")})


def _rule(sizes: Sizes) -> None:
    if sizes["spatial_shape"] is None or sizes["kernel_shape"] is None:
        return
    if problem := _window_problem(sizes):
        sizes.problems.append(problem)
        return
    columns = 1 + len(sizes["spatial_shape"])
    if known(sizes["1+D"]) and sizes["1+D"] != columns:
        sizes.problems.append(
            f"input 'indices' has {sizes['1+D']} columns, "
            f"expected the batch and {columns - 1} coordinates"
        )
    sizes["1+D"], sizes["K"] = columns, math.prod(sizes["kernel_shape"])
    if sizes["submanifold"] and sizes["N"] is not None:
        sizes["M"] = sizes["N"]


def _site(indices: Array, row: int) -> str:
    return f"input 'indices' has the site {indices[row].tolist()} in row {row}"


def _check_sites(sizes: Sizes, indices: Array) -> str | None:
    if not len(indices):
        return None
    shape, geometry = sizes["spatial_shape"], _geometry(sizes)
    batches = min(MOST_KEYS // math.prod(geometry.padded_shape), 2**31)
    # Read as unsigned, a negative number is 2^31 or more. Columns are faster to scan than rows.
    columns = np.ascontiguousarray(indices.T).view(np.uint32)
    for axis, (column, limit) in enumerate(zip(columns, (batches, *shape), strict=True)):
        if column.max() >= limit:
            site = _site(indices, (column >= limit).argmax())
            if axis == 0:
                return f"{site}, but its batch must be from 0 to {batches - 1}"
            return f"{site}, which is off the grid of {show(shape)}"

    keys = np.einsum("ij,i->j", columns, geometry.key_steps)
    if (keys[1:] > keys[:-1]).all():
        return None
    in_order = np.sort(keys)
    repeated = in_order[1:][in_order[1:] == in_order[:-1]]
    if not len(repeated):
        return None
    first, second = np.flatnonzero(keys == repeated[0])[:2]
    return (
        f"{_site(indices, first)} and again in row {second}; "
        "if the sites come from Voxelization, slice off its padding at voxel_num"
    )


def _sizes(name: str, doc: str, least: int = 1, required: bool = False) -> Attribute:
    return Attribute(name, INT_LIST, doc, low=least, required=required)


SPARSE_NEIGHBORS = Operator(
    "SparseNeighbors",
    __package__,
    """Builds the table that sparse convolutions read.

A site is an occupied cell of a grid with D = 2 or 3 axes. Layers on the same sites with the same
attributes can share one table. `neighbors[m, t]` is the row of `indices` that lies at
`out_indices[m] * strides - pads + t * dilations` in the same batch, or -1. The kernel's K taps t
count in row-major order.

- In a regular layer the output grid follows Conv's formula, and a site exists if any tap finds an
  input. Sites are sorted by batch, and then by each coordinate.
- In a submanifold layer the sites are the input's, in its order, and the kernel is centred. It
  must be odd, and `strides` and `pads` must be the defaults.

A repeated site, a site off the grid and a negative batch are errors. Memory follows the sites. K
is at most 32768, and the padded grid's cells times the batch numbers at most 2^62.""",
    inputs=(TensorSpec("indices", I32, ("N", "1+D"), "Each site's batch, then its coordinates."),),
    outputs=(
        TensorSpec("neighbors", I32, ("M", "K"), "The input row under each tap, or -1."),
        TensorSpec("out_indices", I32, ("M", "1+D"), "The output's sites."),
    ),
    attributes=(
        _sizes("spatial_shape", "The input grid's D sizes.", required=True),
        _sizes("kernel_shape", "The kernel's D sizes.", required=True),
        _sizes("strides", "Ones if omitted."),
        _sizes("pads", "On both sides of each axis. Zeros if omitted.", least=0),
        _sizes("dilations", "Ones if omitted."),
        Attribute(
            "submanifold",
            BOOL,
            "Keep the input's sites, and centre the kernel.",
            required=False,
            default=0,
        ),
    ),
    rule=_rule,
    data_sizes=("M",),
    checks=(Check(("indices",), _check_sites),),
    upstream="""The schema is ours, and the table stands for spconv's index pairs. The order of a
regular layer's sites is OpenPCDet's on a GPU, while spconv's CPU build has another.""",
    since=2,
)
