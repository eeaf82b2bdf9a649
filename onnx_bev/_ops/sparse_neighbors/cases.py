import numpy as np

from onnx_bev._opdef import Array, Case

_rng = np.random.default_rng(0)


def _sites(count: int, *shape: int) -> Array:
    cells = _rng.choice(np.prod(shape), count, replace=False)
    return np.column_stack(np.unravel_index(cells, shape)).astype("i4")


_SMALL = Case(
    "small",
    {"indices": np.array([[0, 0, 3], [0, 0, 0]], "i4")},
    {"spatial_shape": [1, 6], "kernel_shape": [1, 3], "strides": [1, 2], "pads": [0, 1]},
    {
        "neighbors": [[-1, 1, -1], [-1, -1, 0], [0, -1, -1]],
        "out_indices": [[0, 0, 0], [0, 0, 1], [0, 0, 2]],
    },
)
_VOXELS = Case(
    "no_padding",
    {"indices": _sites(150, 2, 5, 8, 9)},
    {"spatial_shape": [5, 8, 9], "kernel_shape": [3, 3, 3]},
)
_SUBMANIFOLD = _VOXELS.but("submanifold", submanifold=1)
_FAR = np.array([[2**31 - 1, 127, 2047, 2047], [2**31 - 1, 127, 2047, 2046], [0, 0, 0, 0]], "i4")

CASES = (
    _SMALL,
    _SUBMANIFOLD,
    _VOXELS.but("halving", strides=[2, 2, 2], pads=[0, 1, 1]),
    _VOXELS,
    _VOXELS.but("even_and_dilated", kernel_shape=[2, 1, 4], dilations=[3, 1, 2], strides=[1, 3, 2]),
    _SUBMANIFOLD.but("submanifold_dilated", kernel_shape=[1, 5, 3], dilations=[1, 2, 3]),
    _SUBMANIFOLD.but("vast_grid", indices=_FAR, spatial_shape=[128, 2048, 2048]),
    _SMALL.but("no_window_finds_a_site", indices=[[0, 0, 1]], kernel_shape=[1, 1], pads=[0, 0]),
    _SMALL.but("no_sites", indices=np.zeros((0, 3), "i4")),
    _SUBMANIFOLD.but("no_submanifold_sites", indices=np.zeros((0, 4), "i4")),
    _SMALL.but(
        "repeated", "in row 0 and again in row 2", indices=[[0, 0, 0], [0, 0, 1], [0, 0, 0]]
    ),
    _SMALL.but("off_the_grid", "[0, 0, 6] in row 0, which is off the grid", indices=[[0, 0, 6]]),
    _SMALL.but("negative_place", "which is off the grid", indices=[[0, -1, 0]]),
    _SMALL.but("negative_batch", "its batch must be from 0", indices=[[-1, 0, 0]]),
    _SMALL.but("no_batch_column", "has 2 columns", indices=[[0, 0]]),
)
