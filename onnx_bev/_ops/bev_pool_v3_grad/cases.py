import numpy as np

from onnx_bev._opdef import Case
from onnx_bev._ops.bev_pool_v3.cases import CASES as _FORWARD
from onnx_bev._ops.bev_pool_v3.spec import GRID

_rng = np.random.default_rng(0)


def _grad(case: Case) -> Case:
    grad_out = _rng.standard_normal([case.attrs[axis] for axis in GRID], "f4")
    attrs = {name: value for name, value in case.attrs.items() if name not in GRID}
    return Case(case.name, {"grad_out": grad_out, **case.inputs}, attrs, error=case.error)


CASES = (
    Case(
        "small",
        {"grad_out": np.array([[[[[1, 0], [9, 9], [0, 1]]]]], "f4"), **_FORWARD[0].inputs},
        expected={"grad_depth": [20, 21], "grad_feat": [[2, 0], [0, 2.5]]},
    ),
    *map(_grad, _FORWARD[1:]),
)
