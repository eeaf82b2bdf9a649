import numpy as np

from onnx_bev._opdef import Case

_rng = np.random.default_rng(0)


def _layer(name: str, inputs: int, channels: int, *kernel: int, sites: int = 50) -> Case:
    neighbors = _rng.integers(-30, 40, (sites, np.prod(kernel)), "i4").clip(-1)
    arrays = {
        "features": _rng.standard_normal((40, inputs), "f4"),
        "neighbors": neighbors,
        "weight": _rng.standard_normal((channels, *kernel, inputs), "f4"),
    }
    return Case(name, arrays)


_SMALL = Case(
    "small",
    {
        "features": np.array([[1], [2]], "f4"),
        "neighbors": np.array([[-1, 0], [0, 1]], "i4"),
        "weight": np.array([[[[10], [1]]]], "f4"),
        "bias": np.array([100], "f4"),
    },
    expected={"y": [[101], [112]]},
)
_HALF = {name: array.astype("f2") for name, array in _SMALL.inputs.items() if name != "neighbors"}

CASES = (
    _SMALL,
    _layer("voxels", 5, 16, 3, 3, 3),
    _layer("plane_with_odd_channels", 19, 70, 3, 2).but("odd", bias=_rng.random(70, "f4")),
    _layer("several_blocks", 3, 4, 1, 3, sites=1000),
    _SMALL.but("float16", "", **_HALF),
    _SMALL.but("unread_infinity", features=[[1], [2], [np.inf]]),
    _SMALL.but("no_output_sites", neighbors=np.zeros((0, 2), "i4")),
    _SMALL.but("no_input_sites", features=np.zeros((0, 1), "f4"), neighbors=[[-1, -1]]),
    _SMALL.but("past_the_rows", "'neighbors' has 2 at [0, 1]", neighbors=[[0, 2]]),
    _SMALL.but("below_minus_one", "'neighbors' has -2 at [0, 0]", neighbors=[[-2, 0]]),
    _SMALL.but("other_kernel", "with K = 3", neighbors=[[0, 0, 0]]),
    _SMALL.but(
        "old_layout", "[Cout, *kernel, Cin] with Cin = 1", weight=np.ones((1, 2, 1, 3), "f4")
    ),
)
