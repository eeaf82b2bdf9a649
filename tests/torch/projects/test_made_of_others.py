"""Upstream functions that are made of our operators and standard nodes."""

import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnx_bev
from tests.ops.support import generators, seeded
from tests.support import assert_same
from tests.torch.functions.test_functions import Wrapped, listed

torch = pytest.importorskip("torch")
from onnx_bev.torch._projects.mmcv.deform_conv import deform_conv2d, modulated_deform_conv2d  # noqa: E402
from onnx_bev.torch._projects.mmcv.nms import upright_nms  # noqa: E402
from onnx_bev.torch._projects.openpcdet.operators import _ingroup_inds as ingroup_inds  # noqa: E402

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


def plain_deform_conv(
    image, offset, weight, stride, padding, dilation, groups, deform_groups, mask=None
):
    """Tap by tap, with MMCV's interpolation: from the floor, and zero from -1 outwards."""
    (batch, channels, height, width), (rows, columns) = image.shape, offset.shape[2:]
    shifts = offset.reshape(batch, deform_groups, *weight.shape[2:], 2, rows, columns)
    shifts = shifts.repeat_interleave(channels // deform_groups, 1)
    result = 0
    for i, j in np.ndindex(*weight.shape[2:]):
        y = torch.arange(rows)[:, None] * stride[0] - padding[0] + i * dilation[0]
        x = torch.arange(columns) * stride[1] - padding[1] + j * dilation[1]
        y, x = y + shifts[:, :, i, j, 0], x + shifts[:, :, i, j, 1]
        for down, right in np.ndindex(2, 2):
            row, column = y.floor().long() + down, x.floor().long() + right
            inside = (y > -1) & (x > -1) & (row >= 0) & (column >= 0)
            inside &= (row < height) & (column < width)
            pixels = image.flatten(2).gather(2, ((row * width + column) * inside).flatten(2))
            shares = (y % 1 if down else 1 - y % 1) * (x % 1 if right else 1 - x % 1) * inside
            if mask is not None:
                of_tap = mask.reshape(batch, deform_groups, *weight.shape[2:], rows, columns)[
                    :, :, i, j
                ]
                shares = shares * of_tap.repeat_interleave(channels // deform_groups, 1)
            tap = weight[:, :, i, j, None, None]
            result = result + torch.conv2d(pixels.view_as(x) * shares, tap, groups=groups)
    return result


def deformed(size, stride, padding, dilation, groups, deform_groups):
    image, weight = torch.randn(2, 12, size, size + 4), torch.randn(6, 12 // groups, 3, 2)
    plain = torch.conv2d(image, weight, None, stride, padding, dilation, groups)
    return image, torch.randn(2, deform_groups * 12, *plain.shape[2:]), weight


@pytest.mark.parametrize("spread", [0, 3])
@pytest.mark.parametrize(
    "options", [((1, 1), (1, 1), (1, 1), 1, 1), ((2, 1), (0, 2), (1, 3), 3, 2)]
)
def test_deform_conv_and_its_gradients(options, spread):
    """With offsets of zero, as training starts, every tap is on a kink."""
    image, offset, weight = deformed(37, *options)
    offset = (offset * spread * 64).round() / 64
    leaves = [x.requires_grad_() for x in (image, offset, weight)]
    mine, plain = (function(*leaves, *options) for function in (deform_conv2d, plain_deform_conv))
    assert_same(listed(mine), listed(plain))
    grad = torch.randn_like(mine)
    assert_same(*(listed(torch.autograd.grad(result, leaves, grad)) for result in (mine, plain)))


def test_modulated_deform_conv_weighs_each_tap():
    options = (2, 1), (0, 2), (1, 3), 3, 2
    image, offset, weight = deformed(11, *options)
    mask, bias = torch.rand_like(offset[:, ::2]), torch.randn(6)
    mine = modulated_deform_conv2d(image, offset, mask, weight, bias, *options)
    plain = plain_deform_conv(image, offset, weight, *options, mask) + bias[:, None, None]
    assert_same(listed(mine), listed(plain))


@both_exporters
@pytest.mark.slow
def test_deform_conv_exports(dynamo, tmp_path):
    options = (2, 1, 1, 3, 2)

    def make(size):
        return deformed(size, *options)

    exports(lambda *x: deform_conv2d(*x, *options), make, (5, 8, 13), dynamo, tmp_path)


def test_deform_conv_names_a_wrong_shape():
    image, offset, weight = deformed(5, 1, 0, 1, 1, 1)
    with pytest.raises(onnx_bev.InputError, match=r"'offset' .* expected \[2, 12, 5, 10\]"):
        deform_conv2d(image, offset, weight, padding=1)
    with pytest.raises(onnx_bev.InputError, match="do not fit 2 groups"):
        deform_conv2d(image, offset, weight, groups=2)
