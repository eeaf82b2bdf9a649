"""A patch changes only what it was written for, and its helpers agree with upstream's loops."""

import functools
import importlib
import logging
import math
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnx_bev
from tests.ops.support import generators, seeded
from tests.support import assert_same

torch = pytest.importorskip("torch")

from onnx_bev.torch._adapt.patches import Branch, Expression, Patch, applied, log_misfits  # noqa: E402
from onnx_bev.torch._detectors import sampling  # noqa: E402
from onnx_bev.torch._projects.mmdetection3d import nms  # noqa: E402
from onnx_bev.torch._projects.openpcdet import patches  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
UPSTREAM = """
import torch

class Base:
    def best(self, rows):
        return rows[rows[:, 0] > 0.5]

class Head(Base):
    @torch.no_grad()
    def best(self, rows):
        rows = super().best(rows)
        chosen = []
        if rows.shape[0] > 0:
            chosen = rows[:, 0].topk(min(20, len(rows))).indices
        # more
        return rows[chosen]

def looped(rows):
    'Adds them up.'
    return sum(row for row in rows)
"""
ALWAYS_SOME = Patch("upstream:Head.best", Branch("rows.shape[0] > 0", taken=True))


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    """Imports UPSTREAM, with a fork's lines in the place of `# more`."""

    def load(more="", source=UPSTREAM):
        (tmp_path / "upstream.py").write_text(source.replace("# more", more))
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.delitem(sys.modules, "upstream", raising=False)
        return importlib.import_module("upstream")

    return load


def exported(function, tmp_path, sizes=(6, 9), patches=()):
    def model(rows):
        with applied(patches if torch.jit.is_tracing() else ()):
            return function(rows)

    examples = [(torch.linspace(0, 1, 3 * n).reshape(n, 3),) for n in sizes]
    onnx_bev.torch.export(model, examples, tmp_path / "m.onnx", dynamo=False)
    session = onnx_bev.InferenceSession(tmp_path / "m.onnx")
    return lambda rows: session.run(None, {"rows": rows.numpy()})


def test_a_patched_branch_suits_every_frame_and_is_undone(upstream, tmp_path):
    head = upstream().Head()
    code = type(head).best.__wrapped__.__code__
    run = exported(head.best, tmp_path, patches=[ALWAYS_SOME])
    assert type(head).best.__wrapped__.__code__ is code
    for rows in (torch.zeros(1, 3), torch.ones(1, 3), torch.rand(200, 3)):
        assert_same(run(rows), [head.best(rows)])


@pytest.mark.parametrize(
    ("more", "line", "why"),
    [
        ("if rows.sum() == 0: rows = rows + 1", "rows.sum", None),
        ("else: return rows.new_ones(1, 3)", "rows.shape", "the other side of"),
        ("if rows.shape[0] > 0: rows = -rows", "rows.shape", "2 times, not 1"),
    ],
    ids=["its own if", "an else", "the same condition"],
)
def test_a_forks_own_branch_is_guarded(more, line, why, upstream, tmp_path, caplog):
    head = upstream(more).Head()
    with pytest.warns(UserWarning, match=line):
        run = exported(head.best, tmp_path, patches=[ALWAYS_SOME])
    with pytest.raises(onnx_bev.InputError, match=rf"upstream.py, line \d+: `if {line}"):
        run(torch.zeros(4, 3))
    with caplog.at_level(logging.DEBUG, "onnx_bev"):
        log_misfits([ALWAYS_SOME])
    assert why in caplog.text if why else not caplog.text


def test_edits_apply_all_or_none_and_a_missing_function_is_passed_over(upstream, caplog):
    module, rows = upstream(), torch.ones(2, 3)
    doubling = Expression("rows[chosen]", "double(rows[chosen])", using=double)
    with applied([Patch("upstream:Head.best", doubling)]):
        assert module.Head().best(rows).sum() == 12
    misfits = [
        Patch("upstream:Head.best", doubling, Expression("a", "b")),
        Patch("upstream:Gone.f"),
    ]
    with caplog.at_level(logging.DEBUG, "onnx_bev"), applied(misfits):
        log_misfits(misfits)
        assert module.Head().best(rows).sum() == 6
    assert "`a` 0 times" in caplog.text and "no such function" in caplog.text
    assert not hasattr(module, "double")


def double(rows):
    return 2 * rows


@pytest.mark.parametrize(
    ("old", "new", "is_replaced"),
    [
        ("Adds them up.", "Sums.", True),
        ("sum(row", "sum(  row", True),
        ("sum(row", "sum(-row", False),
    ],
)
def test_a_function_is_replaced_only_if_its_code_is_upstreams(old, new, is_replaced, upstream):
    module = upstream(source=UPSTREAM.replace(old, new))
    with applied([Patch("upstream:looped", replace=double, replacing="7a1004a9")]):
        assert (module.looped is double) == is_replaced


def by_sectors(points, wanted, sectors):
    turns = [(math.atan2(y, x) + math.pi) / (2 * math.pi) for x, y, _ in points.tolist()]
    picked = []
    for sector in range(sectors):
        own = points[[int(turn * sectors) == sector for turn in turns]]
        if share := min(len(own), math.ceil(len(own) / len(points) * wanted)):
            picked.append(own[onnx_bev.torch.furthest_point_sample(own[None], share)[0]])
    return torch.cat(picked)


def occupied_cells(sums):
    cells = sums.nonzero()
    return (
        cells
        if len(cells) >= 3
        else torch.nn.functional.pad(torch.arange(len(sums))[:, None], (0, 3))
    )


def sums_of(rows):
    return rows[:, :2, None, None] * (rows[:, 2:, None, None] > 0.5)


def grids_of(rows):
    return rows[:, None, :, None] * torch.tensor([[[1, -1.0]], [[0.5, 1]]])


MAP = torch.arange(24.0).reshape(2, 3, 4)
grid_sample = functools.partial(torch.nn.functional.grid_sample, align_corners=True)
HELPERS = {
    "keypoints": (
        lambda rows: sampling.repeated_to_fill(torch.arange(10) * 2, rows.shape[0]),
        lambda rows: (torch.arange(10) * 2)[: len(rows)].repeat(10)[:10],
    ),
    "one map": (
        lambda rows: patches.sample_one_map(grid_sample, MAP, grids_of(rows)),
        lambda rows: grid_sample(MAP.expand(len(rows), -1, -1, -1), grids_of(rows)),
    ),
    "near": (
        lambda rows: rows[patches.or_else_the_first(rows[:, 0] > 0.5)],
        lambda rows: rows[rows[:, 0] > 0.5] if (rows[:, 0] > 0.5).any() else rows[:1],
    ),
    "sectors": (
        lambda rows: patches.sample_by_sectors(rows - 0.4, 20, 6),
        lambda rows: by_sectors(rows - 0.4, 20, 6),
    ),
    "cells": (
        lambda rows: patches.occupied_or_first_cells(sums_of(rows)),
        lambda rows: occupied_cells(sums_of(rows)),
    ),
}


@pytest.mark.parametrize("name", HELPERS)
def test_a_helper_does_for_any_number_of_rows_what_upstreams_branches_do(name, tmp_path):
    helper, branching = HELPERS[name]
    run = exported(helper, tmp_path)
    for rows in (torch.zeros(1, 3), torch.rand(3, 3), torch.rand(200, 3)):
        assert_same(run(rows), [branching(rows)])


def test_fewer_sites_than_are_taken(tmp_path):
    @patches.with_enough_sites
    def best_sites(*, obj, K, center, vel=None):
        scores, sites = obj[:, 0].topk(K)
        return center[sites[scores > 0.1]]

    run = exported(lambda rows: best_sites(obj=rows, K=5, center=rows), tmp_path)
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
    assert nms.by_centres(dets, 0.5, 9).tolist() == expected[:9]

    def overlap(a, b):
        shared = (2 - abs(corners[a] - corners[b])).clip(0).prod()
        return classes[a] == classes[b] and shared / (16 - shared) > 0.2

    arguments = map(torch.tensor, (np.hstack([corners, corners + 2]), scores, classes))
    assert nms.by_upright_boxes(*arguments, 0.2).tolist() == greedy(scores, overlap)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_suppression_exports_as_a_loop(tmp_path):
    run = exported(lambda rows: nms.by_centres(rows, 0.02), tmp_path)
    chain = torch.tensor([[0.1 * number, 0, -number] for number in range(41)])
    assert run(chain)[0].tolist() == list(range(0, 41, 2))
    assert run(chain[:0])[0].tolist() == []
