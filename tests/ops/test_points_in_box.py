import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.ops.support import TorchCall, agree, bev, boxes, cloud, generators, seeded, torch
from tests.support import assert_same


@seeded
@given(
    generators,
    st.integers(0, 3),
    st.sampled_from([0, 1, 16, 17, 150, 600]),
    st.integers(0, 200),
    st.sampled_from([0, 1e-5, 0.25]),
)
def test_first_box(rng, frames, box_count, count, margin):
    middles, pts = np.split(cloud(rng, frames, box_count + count, 3), [box_count], axis=1)
    sizes = rng.choice(
        [-0.5, 0, 0.5, 1, 0.3, 1e30], middles.shape, p=[0.05, 0.05, 0.4, 0.2, 0.29, 0.01]
    )
    yaws = rng.integers(-9, 9, (frames, box_count, 1)) * rng.choice([0, np.pi / 4, 0.37])
    columns = np.concatenate([np.nan_to_num(middles), sizes, yaws], 2).swapaxes(1, 2)
    inputs = {"boxes": columns.astype("f4", order="C"), "pts": pts.copy()}
    agree("PointsInBox", inputs, {"margin": margin})


def scene(n):
    return torch.rand(2, 9 * n, 3) * torch.tensor([9, 9, 2]), torch.stack([boxes(n), boxes(n)])


def torch_calls():
    return {"points_in_boxes": TorchCall(bev.points_in_boxes_part, scene)}


def in_plain_pytorch(points, all_boxes):
    """Some boxes at a time, since all pairs at once can take gigabytes."""
    from onnx_bev.torch._functions.inside import is_inside

    first = torch.full((len(points),), -1)
    for start in range(0, len(all_boxes), 64):
        is_held, box = is_inside(points[:, None], all_boxes[start : start + 64], 0).max(1)
        first = torch.where(is_held & (first < 0), box + start, first)
    return [first[None].int()]


def benchmark():
    from tests.benchmarks import workloads
    from tests.benchmarks.harness import Row, lowered, ours

    points = np.ascontiguousarray(workloads.sweep("KITTI")[:16384, :3])
    for count in (100, 16384):  # PointRCNN proposes a box at each point
        middles = workloads.rng.permutation(points)[:count]
        shapes = workloads.rng.uniform([3, 1.4, 1.4, -3], [5, 2, 2, 3], (count, 4))
        cars = np.hstack([middles, shapes]).astype("f4")
        call = "PointsInBox", {"boxes": cars.T[None].copy(), "pts": points[None]}, {}
        tensors = torch.from_numpy(points), torch.from_numpy(cars)
        yield Row(
            f"16,384 points in {count:,} boxes",
            ours(*call),
            {
                "lowered": lowered(*call, threads=0),
                "PyTorch": lambda x=tensors: in_plain_pytorch(*x),
            },
            3,
            assert_same,
        )
