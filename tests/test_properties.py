"""Seeded property tests: kernels against references, on awkward inputs and any number of threads."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnx_bev._compute import context
from onnx_bev._compute.context import Context
from onnx_bev._opdef import Case
from onnx_bev._opdef.call import BoundCall
from tests.support import OPS, assert_same, example, inferred, integer_inputs, reference

seeded = settings(max_examples=60, deadline=None, derandomize=True, database=None)
generators = st.integers(0, 2**32).map(np.random.default_rng)
counts = st.lists(st.sampled_from([0, 1, 2, 9, 40, 300]), max_size=4)
channels = st.sampled_from([1, 5, 8, 21, 112])
WILD = [np.nan, np.inf, -np.inf, 1e30, -3e38, 1e-40, -0.0]


@pytest.fixture(autouse=True, scope="module")
def threads_for_any_size():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(context, "_WAKE_NS", 1)
        yield


def agree(name, inputs, attrs, earlier=None):
    """The kernel matches the reference, and itself bit for bit, whatever the threads, constants and earlier calls."""
    op, case = OPS[name], Case("", inputs, attrs)
    attrs, expected, results = inferred(op, case).attrs, reference(op, case), set()
    for threads, fixed in ((1, []), (2, []), (5, []), (3, [] if earlier else integer_inputs(case))):
        fed = [name for name in inputs if name not in fixed]
        declared = {name: array.shape for name, array in inputs.items()}
        call = BoundCall(
            op, attrs, "", fed, {name: inputs[name] for name in fixed}, Context(threads), declared
        )
        call([(earlier or inputs)[name] for name in fed])
        outputs = [output for output in call([inputs[name] for name in fed]) if output is not None]
        assert_same(outputs, expected)
        results.add(b"".join(output.tobytes() for output in outputs))
    assert len(results) == 1


def cloud(rng, *shape, wild=True):
    """Coordinates on a coarse lattice, which makes ties and duplicates, or continuous; near or far from zero."""
    values = rng.integers(-4, 5, shape) / 4 if rng.random() < 0.5 else rng.uniform(-1.5, 1.5, shape)
    values = values + rng.choice([0, 0, 0, 1000, -(2**23), 2**31])
    return np.where(rng.random(shape) < 0.02 * wild, rng.choice(WILD, shape), values).astype("f4")


@seeded
@given(generators, st.integers(0, 400), channels, st.booleans(), st.booleans())
def test_pooling_and_its_gradient(rng, points, c, with_depth, by_cell):
    grid = dict(zip("bdhwc", [*rng.integers(1, 4, 4).tolist(), c], strict=True))
    grad_out = rng.standard_normal(list(grid.values()), "f4")
    ranks = rng.integers(grad_out.size // c, size=points, dtype="i4")
    inputs = {"feat": rng.standard_normal((2, 3, 2, c) if with_depth else (points, c), "f4")}
    if with_depth:
        inputs["depth"] = rng.random(30, "f4")
        inputs["ranks_depth"], inputs["ranks_feat"] = (
            rng.integers(n, size=points, dtype="i4") for n in (30, 12)
        )
    inputs["ranks_bev"] = np.sort(ranks) if by_cell else ranks
    agree("BEVPoolV3", inputs, grid)
    agree("BEVPoolV3", inputs, grid, earlier={**inputs, "ranks_bev": ranks // 2})
    agree("BEVPoolV3Grad", {"grad_out": grad_out, **inputs}, {})


def test_pooling_into_a_grid_larger_than_the_cache():
    _, case = example("BEVPoolV3", 2)
    inputs = {**case.inputs, "ranks_bev": case.inputs["ranks_bev"] * 1000}
    agree("BEVPoolV3", inputs, {**case.attrs, "h": 250, "w": 200})


@seeded
@given(
    generators,
    counts,
    st.sampled_from([1e-30, 1e-12, 0.25, 0.5, 0.7, 3, 1e25, 3e38]),
    st.integers(1, 40),
)
def test_ball_query(rng, points, radius, samples):
    centres = rng.permutation(points).astype("i8")
    both = cloud(rng, sum(points) * 2, 3)
    inputs = {
        "xyz": both[: sum(points)].T.copy(),
        "center_xyz": both[rng.integers(max(len(both), 1), size=sum(points))],
        "xyz_batch_cnt": np.array(points, "i8"),
        "center_xyz_batch_cnt": centres,
    }
    agree("StackBallQuery", inputs, {"max_radius": radius, "sample_num": samples})


@seeded
@given(
    generators,
    st.integers(0, 50),
    st.integers(7, 10),
    st.floats(0.01, 0.99),
    st.booleans(),
    st.booleans(),
)
def test_gaussian(rng, count, rows, overlap, norm_bbox, flip_angle):
    boxes = np.where(
        rng.random((rows, count)) < 0.03,
        rng.choice(WILD, (rows, count)),
        rng.uniform(-1, 9, (rows, count)),
    )
    attrs = {**example("Gaussian", 1)[1].attrs, "num_max_objs": 30, "gaussian_overlap": overlap}
    agree(
        "Gaussian",
        {"gt_boxes": boxes.astype("f4")},
        {**attrs, "norm_bbox": norm_bbox, "flip_angle": flip_angle},
    )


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


@seeded
@given(generators, st.integers(0, 9), st.integers(0, 40), st.booleans())
def test_select(rng, rows, columns, scalar_first):
    sources = [cloud(rng, rows, columns), cloud(rng, 1)][:: -1 if scalar_first else 1]
    mask = rng.integers(-1, 2, (rows, columns + 3), "i2")
    agree("SelectWithBytesMask", {"src0": sources[0], "src1": sources[1], "mask": mask}, {})


@seeded
@given(
    generators,
    st.integers(0, 700),
    st.sampled_from([0.25, 0.1, 1, 1e-6]),
    st.integers(1, 5),
    st.integers(1, 90),
)
def test_voxelization(rng, count, size, max_points, max_voxels):
    grid = {
        "voxel_size": np.full(3, size, "f4"),
        "coors_range": np.array([-1, -1, -0.5, 1, 1.1, 1], "f4"),
    }
    earlier = {"points": rng.uniform(-1, 1, (200, rng.choice([4, 4, 5]))).astype("f4"), **grid}
    inputs = {"points": cloud(rng, count, 4), **grid}
    agree("Voxelization", inputs, {"max_points": max_points, "max_voxels": max_voxels}, earlier)


@seeded
@given(
    generators,
    st.integers(0, 3),
    st.sampled_from([1, 2, 33, 193, 800]),
    st.integers(1, 120),
    st.booleans(),
)
def test_sampling(rng, batch, count, samples, with_distances):
    inputs = {
        "point_xyz": cloud(rng, batch, 3, count, wild=False)
        * rng.choice(np.float32([1, 1e-22, 1e6, 1e25]))
    }
    if with_distances:
        inputs["nearest_temp"] = rng.choice(np.float32([0, -0.0, 0.5, 2, np.inf]), (batch, count))
    agree("FurthestPointSampling", inputs, {"num_points": samples})


@seeded
@given(generators, counts, st.integers(0, 5), st.integers(0, 5))
def test_grouping(rng, points, c, samples):
    balls = rng.integers(6, size=len(points))
    limits = np.repeat(np.array(points, "i8"), balls)[:, None]
    indices = (rng.random((len(limits), samples)) * limits).astype("i4")
    indices[:, :1][((limits == 0) | (rng.random(limits.shape) < 0.2))[:, : min(samples, 1)]] = -1
    inputs = {"features": cloud(rng, sum(points), c), "features_batch_cnt": np.array(points, "i8")}
    agree("StackGroupPoints", {**inputs, "indices": indices, "indices_batch_cnt": balls}, {})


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


@seeded
@given(generators, st.integers(2, 3), st.sampled_from([0, 1, 30, 400]), st.booleans())
def test_sparse_neighbors(rng, axes, count, submanifold):
    shape = rng.integers(7, 12, axes)
    cells = rng.choice(3 * shape.prod(), min(count, 3 * shape.prod()), replace=False)
    if rng.random() < 0.3:
        cells.sort()
    attrs = {
        "spatial_shape": shape,
        "dilations": rng.integers(1, 3, axes),
        "submanifold": submanifold,
    }
    if submanifold:
        attrs["kernel_shape"] = rng.choice([1, 3, 5], axes)
    else:
        attrs |= {
            name: rng.integers(low, 4, axes)
            for name, low in (("kernel_shape", 1), ("strides", 1), ("pads", 0))
        }
    indices = np.column_stack(np.unravel_index(cells, (3, *shape))).astype("i4")
    agree("SparseNeighbors", {"indices": indices}, attrs)


@seeded
@given(generators, st.sampled_from([0, 1, 7, 900]), channels, channels, st.booleans())
def test_sparse_conv(rng, sites, inputs, outputs, with_bias):
    taps, emptiness = rng.integers(1, 6), rng.choice([1, 20, 2000])
    arrays = {
        "features": rng.standard_normal((20, inputs), "f4"),
        "neighbors": rng.integers(-emptiness, 20, (sites, taps), "i4").clip(-1),
        "weight": rng.standard_normal((outputs, 1, taps, inputs), "f4"),
    }
    agree("SparseConv", arrays | ({"bias": rng.random(outputs, "f4")} if with_bias else {}), {})


@seeded
@given(generators, counts, st.sampled_from([1, 3, 16, 50]))
def test_knn(rng, point_counts, k):
    center_counts = rng.integers(0, 20, len(point_counts))
    xyz, centers = np.split(
        cloud(rng, sum(point_counts) + center_counts.sum(), 3), [sum(point_counts)]
    )
    inputs = {"xyz": np.ascontiguousarray(xyz.T), "center_xyz": centers}
    inputs |= {"xyz_batch_cnt": np.int64(point_counts), "center_xyz_batch_cnt": center_counts}
    agree("StackKnn", inputs, {"k": k})
