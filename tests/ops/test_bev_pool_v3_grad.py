from hypothesis import given

from tests.ops.support import (
    TorchCall,
    agree,
    bev,
    ints,
    seeded,
    torch,
)
from tests.ops.test_bev_pool_v3 import GRID, calls, pooling


@seeded
@given(calls)
def test_gradient(call):
    inputs, _, grad_out = call
    agree("BEVPoolV3Grad", {"grad_out": grad_out, **inputs}, {})


def omitted_attributes(case):
    return {"with_depth": "depth" in case.inputs}


def torch_calls():
    return {
        "grad": TorchCall(bev.bev_pool_v3_grad, lambda n: (torch.randn(GRID), *pooling(n))),
        "grad_no_depth": TorchCall(
            lambda grad, feat, ranks: bev.bev_pool_v3_grad(grad, None, feat, None, None, ranks)[1],
            lambda n: (torch.randn(GRID), torch.randn(n, 3), ints(24, n)),
        ),
    }
