from hypothesis import given
from hypothesis import strategies as st

from tests.ops.support import (
    TorchCall,
    agree,
    bev,
    cloud,
    generators,
    ints,
    seeded,
    torch,
)


@seeded
@given(generators, st.integers(0, 9), st.integers(0, 40), st.booleans())
def test_select(rng, rows, columns, scalar_first):
    sources = [cloud(rng, rows, columns), cloud(rng, 1)][:: -1 if scalar_first else 1]
    mask = rng.integers(-1, 2, (rows, columns + 3), "i2")
    agree("SelectWithBytesMask", {"src0": sources[0], "src1": sources[1], "mask": mask}, {})


def torch_calls():
    return {
        "select": TorchCall(
            bev.select_with_bytes_mask,
            lambda n: (torch.randn(1), torch.randn(n, 4), ints(2, n, 6)),
            differentiable=True,
        ),
        "select_number": TorchCall(
            lambda x, mask: bev.select_with_bytes_mask(x, 0, mask),
            lambda n: (torch.randn(n, 4), ints(2, n, 4).bool()),
            differentiable=True,
        ),
    }
