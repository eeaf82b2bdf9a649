import numpy as np

from onnx_bev._opdef import Case

_rng = np.random.default_rng(0)

_SMALL = Case(
    "small",
    {
        "src0": np.array([[1, 2], [3, 4]], "f4"),
        "src1": np.array(9, "f4"),
        "mask": np.array([[0, 1, 1], [7, 0, 1]], "u1"),
    },
    expected={"dst": [[1, 9], [9, 4]]},
)

CASES = (
    _SMALL,
    _SMALL.but(
        "scalar_first_float16", src0=np.array([0.1], "f2"), src1=_rng.random((2, 3)).astype("f2")
    ),
    _SMALL.but("scalar_as_matrix", src0=[[np.inf]], src1=[[1, 2], [3, 4]]),
    _SMALL.but("one_element", src0=[[1]], src1=[[[2]]], mask=[[0, 1]]),
    _SMALL.but("no_rows", src0=np.zeros((0, 2), "f4"), mask=np.zeros((0, 2), "u1")),
    *(
        _SMALL.but(f"{np.dtype(dtype)}_mask", mask=np.array([[0, top], [1, 0]]).astype(dtype))
        for dtype, top in (
            ("?", 1),
            ("i1", -128),
            ("u2", 2**15),
            ("i2", 256),
            ("u4", 2**31),
            ("i4", 2**16),
        )
    ),
    _SMALL.but("two_matrices", "expected one [R, C] and one scalar", src1=[[1, 2], [3, 4]]),
    _SMALL.but("narrow_mask", "'mask' has shape [2, 1]", mask=[[0], [1]]),
    _SMALL.but("other_rows", "with R = 1", mask=[[0, 1]]),
)
