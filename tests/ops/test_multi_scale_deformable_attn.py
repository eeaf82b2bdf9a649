from hypothesis import given
from hypothesis import strategies as st

from tests.ops.support import (
    TorchCall,
    agree,
    bev,
    channels,
    cloud,
    generators,
    ints,
    seeded,
    torch,
)


@seeded
@given(generators, st.integers(0, 2), st.integers(0, 5), st.integers(0, 3), channels)
def test_attention(rng, batch, queries, levels, c):
    shapes = rng.integers(0, 5, (levels, 2), "i4")
    areas = shapes.prod(axis=1)
    inputs = {
        "value": rng.standard_normal((batch, areas.sum(), 2, c), "f4"),
        "value_spatial_shapes": shapes,
        "value_level_start_index": (areas.cumsum() - areas).astype("i4"),
        "sampling_locations": cloud(rng, batch, queries, 2, levels, 3, 2),
        "attention_weights": rng.random((batch, queries, 2, levels, 3), "f4"),
    }
    agree("MultiScaleDeformableAttn", inputs, {})


def attention(n):
    shapes = torch.tensor([[n, 2], [1, 2]])
    # Away from whole pixels, where the gradient jumps.
    pixels = ints(3, 2, n, 2, 2, 2, 2) - 0.25 + torch.rand(2, n, 2, 2, 2, 2) / 2
    locations = pixels / shapes.flip(1)[:, None]
    return (
        torch.randn(2, 2 * n + 2, 2, 3),
        shapes,
        torch.tensor([0, 2 * n]),
        locations,
        torch.rand(2, n, 2, 2, 2),
    )


def aggregation(n):
    shapes, starts = torch.tensor([[[2, 3], [1, 1]]] * 2), torch.tensor([[0, 6], [7, 13]])
    return (
        torch.randn(2, 14, 6),
        shapes,
        starts,
        torch.rand(2, n, 3, 2, 2) * 1.4 - 0.2,
        torch.rand(2, n, 3, 2, 2, 2),
    )


def torch_calls():
    return {
        "attention": TorchCall(bev.multi_scale_deformable_attn, attention, differentiable=True),
        "aggregation": TorchCall(bev.deformable_aggregation, aggregation),
    }
