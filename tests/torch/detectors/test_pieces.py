"""Each piece gives a file that agrees with the unreplaced function, on sizes never traced."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnx_bev
from tests.ops.support import generators, seeded
from tests.support import assert_same

torch = pytest.importorskip("torch")

from onnx_bev.torch._detectors import openpcdet_pieces, replacing, sampling, suppressing  # noqa: E402
from tests.torch.detectors import upstream_like  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
PIECES = {
    f"{upstream_like.__name__}:{name}": piece
    for name, piece in {
        "best_rows": replacing.for_any_number_of_rows,
        "pooled": replacing.for_any_number_of_rows,
        "in_parts": replacing.never("gt"),
        "keypoints": replacing.never("lt"),
        "sample": replacing.picking_in_a_circle,
        "best_sites": openpcdet_pieces.with_enough_sites,
        "Head.pool": openpcdet_pieces.sampling_one_map,
        "near": openpcdet_pieces.near_the_proposals,
        "by_sectors": lambda original: openpcdet_pieces.sampling_by_sectors,
        "occupied_cells": openpcdet_pieces.with_some_cells,
        "counted": replacing.keeping_counts,
        "checkpoint": replacing.without_checkpoint,
        "Lacking.in_this_fork": replacing.for_any_number_of_rows,
    }.items()
}


def exported(function, tmp_path, sizes=(6, 9)):
    def model(rows):
        with replacing.replaced(PIECES if torch.jit.is_tracing() else {}, [upstream_like]):
            return function(rows)

    onnx_bev.torch.export(
        model, [(torch.rand(n, 3),) for n in sizes], tmp_path / "m.onnx", dynamo=False
    )
    session = onnx_bev.InferenceSession(tmp_path / "m.onnx")
    return lambda rows: session.run(None, {"rows": rows.numpy()})


def pooled_by_the_head(rows):
    batch = {"spatial_features_2d": torch.arange(24.0).reshape(1, 2, 3, 4)}
    batch["grids"] = rows[:, None, :, None] * torch.tensor([[[1, -1.0]], [[0.5, 1]]])
    return upstream_like.Head().pool(batch)


@pytest.mark.parametrize("sizes", [(6, 9), (70, 90)])
@pytest.mark.parametrize(
    "function",
    [
        lambda rows: upstream_like.best_rows(rows),
        lambda rows: upstream_like.in_parts(rows),
        lambda rows: upstream_like.keypoints(rows),
        pooled_by_the_head,
        lambda rows: upstream_like.near(torch.ones(2, 3), rows, 0.8)[0],
        lambda rows: upstream_like.by_sectors(rows - 0.4, 20, 6),
        lambda rows: upstream_like.occupied_cells(rows),
        lambda rows: upstream_like.counted(rows),
    ],
    ids=["counts", "parts", "keypoints", "one map", "near", "sectors", "cells", "item"],
)
def test_any_number_of_rows(function, sizes, tmp_path):
    before = dict(vars(upstream_like))
    run = exported(function, tmp_path, sizes)
    assert vars(upstream_like) == before
    for rows in (torch.zeros(1, 3), torch.rand(3, 3), torch.rand(200, 3)):
        expected = function(rows)
        assert_same(run(rows), expected if isinstance(expected, tuple) else [expected])


def test_a_single_row_keeps_its_axis(tmp_path):
    run = exported(lambda rows: upstream_like.pooled(rows), tmp_path)
    assert run(torch.ones(1, 3))[0].tolist() == [[2, 2, 2]]


def test_fewer_sites_than_are_taken(tmp_path):
    run = exported(lambda rows: upstream_like.best_sites(obj=rows, K=5, center=rows), tmp_path)
    assert run(torch.tensor([[0.5, 1, 2], [0.0, 3, 4]]))[0].tolist() == [[0.5, 1, 2]]


@pytest.mark.parametrize(
    ("xs", "far", "expected"),
    [
        (range(8), None, [0, 2, 4, 6]),
        ([5, 7], None, [5, 5, 7, 7]),
        ([0, 50, 1, 2, 3, 60], 40, [0, 50, 2, 60]),
        ([50, 51, 52, 53, 0, 1, 2, 3], 40, [50, 52, 0, 2]),
        ([5, 70], 40, [5, 5, 70, 70]),
    ],
)
def test_even_sampling(xs, far, expected, tmp_path):
    run = exported(lambda rows: sampling.sample_evenly(rows, 4, far), tmp_path)
    assert run(torch.tensor([[x, 0.0, 0] for x in xs]))[0][:, 0].tolist() == expected


def test_too_many_voxels_are_thinned_evenly_and_fewer_keep_their_order(tmp_path):
    def thinned(rows):
        return sampling.thinned_if_too_dense(rows, [1, 1, 1], [0, 0, 0, 9000, 1, 1], 2000)

    run = exported(thinned, tmp_path)
    scan = torch.nn.functional.pad(torch.arange(4000.0)[:, None], (0, 2)) + 0.5
    for rows in (scan[:0], scan[:2000], scan[:2000].repeat(3, 1)):
        assert_same(run(rows), [rows])
    (mixed,) = run(scan)
    assert sorted(mixed[:, 0]) == scan[:, 0].tolist()
    assert np.diff(np.sort(mixed[:2000, 0])).max() <= 4
    assert run(scan[:2001])[0][1, 0] == 233.5


def greedy(scores, is_too_near):
    kept = []
    for box in np.argsort(-scores):
        if not any(is_too_near(box, other) for other in kept):
            kept.append(box)
    return kept


@seeded
@given(generators, st.integers(0, 40))
def test_suppression_is_greedy(rng, count):
    corners, scores, classes = (
        rng.uniform(0, 3, (count, 3)),
        rng.random(count),
        rng.integers(2, size=count),
    )
    dets = torch.tensor(np.column_stack([corners[:, :2], scores]))
    expected = greedy(scores, lambda a, b: ((corners[a, :2] - corners[b, :2]) ** 2).sum() <= 0.5)
    assert suppressing.by_centres(dets, 0.5, 9).tolist() == expected[:9]

    def overlap(a, b):
        shared = (2 - abs(corners[a] - corners[b])).clip(0).prod()
        return classes[a] == classes[b] and shared / (16 - shared) > 0.2

    arguments = map(torch.tensor, (np.hstack([corners, corners + 2]), scores, classes))
    assert suppressing.by_upright_boxes(*arguments, 0.2).tolist() == greedy(scores, overlap)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_suppression_exports_as_a_loop(tmp_path):
    run = exported(lambda rows: suppressing.by_centres(rows, 0.02), tmp_path)
    chain = torch.tensor([[0.1 * number, 0, -number] for number in range(41)])
    assert run(chain)[0].tolist() == list(range(0, 41, 2))
    assert run(chain[:0])[0].tolist() == []
