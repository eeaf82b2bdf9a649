import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.ops.support import (
    TorchCall,
    agree,
    bev,
    boxes,
    generators,
    ints,
    seeded,
)

NOT_IN_OPENVINO = {"huge_radius": "OpenVINO computes in 32 bits and divides by multiplying"}


@seeded
@given(generators, st.integers(0, 30), st.integers(1, 20), st.integers(1, 20))
def test_heatmap(rng, count, width, height):
    inputs = {
        "mask": rng.integers(3, size=count + 2, dtype="u1"),
        "cur_class_id": rng.integers(-1, 4, count, "i4"),
        "center_int": rng.choice([*range(-5, 25), 2**31 - 1, -(2**31)], (2, count)).astype("i4"),
        "radius": rng.choice([0, 1, 2, 7, 2**31 - 1], count).astype("i4"),
    }
    attrs = {"num_classes": 3, "feature_map_size_x": width, "feature_map_size_y": height}
    agree("DrawGaussianToHeatmap", inputs, attrs, earlier={**inputs, "mask": inputs["mask"] + 1})


def targets(gt_boxes, labels):
    center, radius, mask, ind, anno = bev.npu_gaussian(
        gt_boxes, 2, np.float32(0.1), 1, 0.5, 0.5, 0, 0, 8, 6, max_objs=9
    )
    return (
        bev.npu_draw_gaussian_to_heatmap(mask, labels + 1, center.t(), radius, 8, 6, 3),
        center,
        ind,
        anno,
    )


def torch_calls():
    return {
        "targets": TorchCall(targets, lambda n: (boxes(n), ints(3, n)), nodes=2),
    }
