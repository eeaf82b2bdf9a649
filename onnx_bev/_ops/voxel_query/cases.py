import numpy as np

from onnx_bev._opdef import Case

_rng = np.random.default_rng(0)

_SMALL = Case(
    "small",
    {
        "xyz": np.array([[2, 0, 0], [0, 0, 0], [3, 0, 0]], "f4"),
        "center_xyz": np.array([[1, 0, 0], [4, 0, 0], [9, 0, 0]], "f4"),
        "center_coords": np.array([[0, 0, 0, 1], [0, 0, 0, 4], [0, 0, 0, 9]], "i4"),
        "point_indices": np.array([[[[1, -1, 0, 2]]]], "i4"),
    },
    {"max_range": [0, 0, 2], "max_radius": 1.0, "sample_num": 3},
    {"idx": [[1, 0, 1], [2, 2, 2], [-1, 0, 0]]},
)


def _random(name: str, shape: tuple[int, ...], centers: int) -> Case:
    """Cells of 1 m, a third of them occupied, and centres on and around the grid."""
    occupied = _rng.permutation(np.argwhere(_rng.random(shape) < 0.3))
    table = _rng.integers(-3, 0, shape, "i4")
    table[tuple(occupied.T)] = np.arange(len(occupied))
    zyx = _rng.uniform(-3, np.add(shape[1:], 3), (centers, 3))
    frames = _rng.integers(max(shape[0], 1), size=centers)
    return _SMALL.but(
        name,
        xyz=(occupied[:, :0:-1] + 0.5).astype("f4"),
        center_xyz=zyx[:, ::-1].astype("f4"),
        center_coords=np.column_stack([frames, np.floor(zyx)]).astype("i4"),
        point_indices=table,
        max_range=[1, 2, 3],
        max_radius=2.5,
        sample_num=6,
    )


_FRAMES = _random("two_frames", (2, 4, 9, 20), 60)

CASES = (
    _SMALL,
    _FRAMES,
    _random("", (1, 20, 20, 20), 300).but("many_chunks", max_range=[9, 9, 9]),
    _FRAMES.but("window_wider_than_the_grid", max_range=[2**30 - 1, 0, 50]),
    _random("no_centres", (1, 2, 2, 2), 0),
    _random("no_cells", (1, 2, 0, 2), 3),
    _random("no_frames", (0, 2, 2, 2), 0),
    _SMALL.but("not_finite", xyz=[[np.nan, 0, 0], [0, np.inf, 0], [1e30, 0, 0]]),
    _SMALL.but(
        "frame_out_of_range",
        "'center_coords' has 1 at [2, 0], which is no frame",
        center_coords=[[0] * 4, [0] * 4, [1, 0, 0, 0]],
    ),
    _SMALL.but("negative_frame", "'center_coords' has -1 at [0, 0]", center_coords=[[-1] * 4] * 3),
    _SMALL.but(
        "row_out_of_range",
        "'point_indices' has 3 at [0, 0, 0, 1], outside the 3 rows",
        point_indices=[[[[0, 3]]]],
    ),
    _SMALL.but("result_too_large", "exceeds 2^31 elements", sample_num=2**30),
)
