import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from onnx_bev._opdef import Case
from tests.ops.support import (
    TorchCall,
    agree,
    bev,
    boxes,
    generators,
    seeded,
    torch,
)
from tests.support import OPS, assert_same, reference

NOT_IN_OPENVINO = {"any_overlap": "OpenVINO computes in 32 bits and divides by multiplying"}


@seeded
@given(generators, st.integers(0, 70), st.sampled_from([0, 0.07, 0.31, 0.93, 1]), st.booleans())
def test_nms(rng, count, threshold, on_lattice):
    boxes = rng.uniform([0, 0, 0, -0.3, -0.3, 1, -7], [8, 8, 1, 4, 3, 2, 7], (count, 7))
    if on_lattice:  # boxes that touch, coincide, nest or have no area
        boxes = boxes.round() * [1, 1, 1, 1, 1, 1, rng.choice([0, np.pi / 4])]
    boxes = (
        boxes[rng.integers(max(count, 1), size=count)] + [rng.choice([0, 5000]), 0, 0, 0, 0, 0, 0]
    ).astype("f4")
    scores = rng.choice(np.float32([-2, -0.5, -0.0, 0, 0.5, 3e38]), count)
    agree("RotatedBoxNms", {"boxes": boxes, "scores": scores}, {"iou_threshold": threshold})


def detect(all_boxes, scores):
    keep = bev.nms3d(all_boxes, scores, 0.1)
    return keep, all_boxes[keep]


def per_class(all_boxes, scores):
    """The smaller example has no box of the second class."""
    return bev.multiclass_nms3d(all_boxes, scores, 0.1, score_threshold=0.4, pre_max=9, post_max=10)


def torch_calls():
    return {
        "nms": TorchCall(detect, lambda n: (boxes(n), torch.rand(n))),
        "rotated": TorchCall(
            lambda *x: bev.nms_rotated(*x, 0.1),
            lambda n: (boxes(n)[:, [0, 1, 3, 4, 6]], torch.rand(n)),
        ),
        "classes": TorchCall(
            per_class, lambda n: (boxes(n), torch.rand(n, 2) * torch.tensor([1, n / 20])), nodes=2
        ),
    }


def benchmark():
    from tests.benchmarks import peers, workloads
    from tests.benchmarks.harness import Row, ours

    inputs = {
        "boxes": workloads.detections(1000),
        "scores": workloads.rng.uniform(0.1, 1, 1000).astype("f4"),
    }
    mine = ours("RotatedBoxNms", inputs, {"iou_threshold": 0.2})
    right = reference(OPS["RotatedBoxNms"], Case("", inputs, {"iou_threshold": 0.2}))

    def check(
        kept, theirs
    ):  # OpenCV gives a box inside another an IoU of 1, so it may drop a few more
        assert_same(kept, right)
        assert len(set(kept[0]) ^ set(theirs[0])) <= 0.05 * len(kept[0])

    yield Row(
        "NMS, 1,000 boxes", mine, {"OpenCV": peers.opencv_nms(*inputs.values(), 0.2)}, 3, check
    )
