"""Upstream functions that are made of our operators and standard nodes."""

import collections

import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnx_bev
from tests.ops.support import seeded
from tests.support import assert_same
from tests.torch.test_functions import Wrapped, listed

torch = pytest.importorskip("torch")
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
