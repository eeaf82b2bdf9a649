"""Upstream functions that are made of our operators and standard nodes."""

import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnx_bev
from tests.ops.support import generators, seeded
from tests.support import assert_same
from tests.torch.test_functions import Wrapped, listed

torch = pytest.importorskip("torch")
from onnx_bev.torch._standing_in.mmcv_nms import upright_nms  # noqa: E402
from onnx_bev.torch._standing_in.pcdet_groups import ingroup_inds  # noqa: E402

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "error::UserWarning"
)
both_exporters = pytest.mark.parametrize("dynamo", [False, True])


def exports(function, make, sizes, dynamo, tmp_path):
    """A file made from the first two sizes is right for the others."""
    path = tmp_path / "exported.onnx"
    onnx_bev.torch.export(Wrapped(function), [make(n) for n in sizes[:2]], path, dynamo=dynamo)
    session = onnx_bev.InferenceSession(path)
    for inputs in map(make, sizes[2:]):
        feed = {meta.name: x.numpy() for meta, x in zip(session.get_inputs(), inputs, strict=True)}
        assert_same(session.run(None, feed), listed(function(*inputs)))


@seeded
@given(st.lists(st.sampled_from([0, 1, 7, -3, 2**62])))
def test_ingroup_inds_counts_earlier_members(groups):
    seen, expected = collections.Counter(), []
    for group in groups:
        expected.append(seen[group])
        seen[group] += 1
    assert ingroup_inds(torch.tensor(groups, dtype=torch.int64)).tolist() == expected


@both_exporters
def test_ingroup_inds_exports(dynamo, tmp_path):
    exports(ingroup_inds, lambda n: (torch.randint(5, (n,)),), (9, 20, 0, 1, 300), dynamo, tmp_path)


def greedy(boxes, scores, threshold, offset):
    kept = []
    areas = (boxes[:, 2:] - boxes[:, :2] + offset).prod(1)
    for row in np.argsort(-scores):
        least = np.maximum(boxes[kept, :2], boxes[row, :2])
        greatest = np.minimum(boxes[kept, 2:], boxes[row, 2:])
        shared = (greatest - least + offset).clip(0).prod(1)
        if not (shared > threshold * (areas[kept] + areas[row] - shared)).any():
            kept.append(row)
    return kept


def corners(rng, count):
    least = rng.integers(9, size=(count, 2))
    return np.hstack([least, least + rng.integers(6, size=(count, 2))]).astype("f4")


@seeded
@given(generators, st.sampled_from([0, 0.25, 0.5, 2]), st.integers(0, 1), st.booleans())
def test_upright_nms_is_greedy_suppression(rng, threshold, offset, has_limits):
    count = rng.integers(40)
    boxes, scores = corners(rng, count), rng.standard_normal(count, "f4")
    expected = greedy(boxes, scores, threshold, offset)
    if has_limits:
        expected = [row for row in expected if scores[row] > 0.5][:5]
    limits = (0.5, 5) if has_limits else (0, -1)
    kept = upright_nms(torch.tensor(boxes), torch.tensor(scores), threshold, offset, *limits)
    assert kept.tolist() == expected


@both_exporters
def test_upright_nms_exports(dynamo, tmp_path):
    def make(n):
        return torch.tensor(corners(np.random.default_rng(n), n)), torch.rand(n)

    exports(lambda *x: upright_nms(*x, 0.3, 1, 0.2, 8), make, (5, 30, 0, 1, 90), dynamo, tmp_path)
