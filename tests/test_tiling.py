"""Work splits, worked out by hand from the host formulas, and `check --ascend`."""

import dataclasses

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnx_bev import InputError, tiling
from onnx_bev._cli.main import main
from tests.support import example, model_of

NPU = {"cores": 40, "ub_bytes": 196608}
sizes = st.integers(1, 10**6)


def test_worked_examples():
    assert tiling.bev_pool_v3(
        ranks=139087, channel=64, with_depth=True, **NPU
    ) == tiling.BevPoolV3Tiling(
        used_core_num=40,
        total_task_num=136,
        avg_task_num=3,
        tail_task_num=16,
        avg_rank_num=1024,
        tail_rank_num=847,
    )
    assert dataclasses.astuple(tiling.bev_pool_v3(1000, 80, False, **NPU)) == (4, 4, 1, 0, 280, 160)
    assert tiling.stack_ball_query(
        centers=2048, sample_num=16, cores=40
    ) == tiling.StackBallQueryTiling(
        core_num=40, center_xyz_per_core=52, tail_center_xyz_per_core=20
    )
    assert dataclasses.astuple(tiling.stack_ball_query(10, 3, 40)) == (4, 3, 1)
    split = tiling.gaussian(num_objs=640, dim_size=9, num_max_objs=500, **NPU)
    assert split == tiling.GaussianTiling(
        used_core_num=32,
        core_process_task_num=16,
        last_core_process_task_num=4,
        single_process_task_num=942,
    )
    with pytest.raises(dataclasses.FrozenInstanceError):
        split.used_core_num = 1


@pytest.mark.parametrize(
    ("src0", "src1", "mask", "reuse", "expected"),
    [
        ((2, 16), (1,), (2, 16), False, (1024, 1024)),
        ((), (100, 100), (100, 100), False, (8704, 20544)),
        ((100, 100), (), (100, 128), False, (28704, 40544)),
        ((100, 100), (), (100, 128), True, (8704, 20544)),
        ((100, 100), (1, 1), (100, 1), False, (8704, 20544)),
    ],
)
def test_select(src0, src1, mask, reuse, expected):
    found = tiling.select_tmp_size(
        src0_shape=src0, src1_shape=src1, mask_shape=mask, mask_type_size=2, reuse_mask=reuse
    )
    assert found == expected


@settings(derandomize=True, database=None)
@given(sizes, st.integers(1, 360), st.booleans(), st.integers(1, 64))
def test_splits_cover_the_work(work, width, flag, cores):
    pool = tiling.bev_pool_v3(work, width, flag, cores, 196608)
    assert (
        pool.avg_task_num * pool.used_core_num + pool.tail_task_num - 1
    ) * pool.avg_rank_num + pool.tail_rank_num == work
    query = tiling.stack_ball_query(work, width, cores)
    assert (query.core_num - 1) * query.center_xyz_per_core + (
        query.tail_center_xyz_per_core or query.center_xyz_per_core
    ) == work
    boxes = tiling.gaussian(work, width, work, cores, 196608)
    assert (
        boxes.used_core_num - 1
    ) * boxes.core_process_task_num + boxes.last_core_process_task_num == work
    assert max(pool.used_core_num, query.core_num, boxes.used_core_num) <= cores


@pytest.mark.parametrize(
    ("function", "args", "message"),
    [
        (tiling.bev_pool_v3, (0, 8, True, 1, 99999), "ranks is 0"),
        (tiling.bev_pool_v3, (9, 80, False, 1, 15000), "too small"),
        (tiling.stack_ball_query, (9, 1.5, 1), "sample_num is 1.5"),
        (tiling.gaussian, (9, 9, 9, 1, 8200), "too small"),
        (tiling.select_tmp_size, ((2, 2), (2, 2), (2, 2), 1, False), "one scalar"),
        (tiling.select_tmp_size, ((2, 2), (), (4,), 1, False), "rank 2"),
        (tiling.select_tmp_size, ((2, 2), (), (2, 2), 3, False), "1, 2 or 4"),
    ],
)
def test_errors(function, args, message):
    with pytest.raises(InputError, match=message):
        function(*args)


ALIGNED = {"src0": np.zeros((4, 16), "f4"), "mask": np.zeros((4, 32), "u1")}


@pytest.mark.parametrize(
    ("name", "index", "changes", "flags", "status", "text"),
    [
        ("BEVPoolV3", 2, {}, [], 0, "used_core_num=1 total_task_num=1"),
        ("BEVPoolV3Grad", 3, {}, [], 1, "c is 211, but the NPU needs a multiple of 8"),
        ("StackBallQuery", 2, {}, [], 0, "tiling_key=2; workspace 16 MiB"),
        ("StackBallQuery", 1, {}, [], 1, "CANN's operator has no 'min_radius'"),
        ("Gaussian", 0, {}, ["dynamic"], 1, "pass --dim gt_boxes1=SIZE"),
        (
            "Gaussian",
            0,
            {},
            ["dynamic", "--dim=gt_boxes0=9", "--dim=gt_boxes1=2"],
            0,
            "single_process_task_num=942",
        ),
        (
            "Gaussian",
            0,
            {},
            ["dynamic", "--dim=gt_box=9"],
            1,
            "no input has a dynamic size named 'gt_box'",
        ),
        ("SelectWithBytesMask", 0, {}, [], 1, "a source row is 8 bytes"),
        ("SelectWithBytesMask", 0, ALIGNED, [], 0, "scratch 1088 to 1088 bytes"),
        ("RotatedBoxNms", 0, {}, [], 0, "not checked"),
    ],
)
def test_check_ascend(name, index, changes, flags, status, text, tmp_path, capsys):
    op, case = example(name, index)
    onnx.save(model_of(op, case.but("", **changes), dynamic=bool(flags)), tmp_path / "m.onnx")
    assert (
        main(
            [
                "check",
                str(tmp_path / "m.onnx"),
                "--ascend",
                "--cores=40",
                "--ub-bytes=196608",
                *flags[1:],
            ]
        )
        == status
    )
    assert text in capsys.readouterr()[status]


def test_keys_and_further_fields():
    pooling = [tiling.bev_pool_v3(5000, 64, with_depth, 8, 196608) for with_depth in (True, False)]
    assert [(split.channel, split.tiling_key) for split in pooling] == [(64, 1), (64, 0)]
    balls = [tiling.stack_ball_query(10, 4, 8, dtype=dtype) for dtype in ("float32", "float16")]
    assert [(split.total_idx_length, split.tiling_key) for split in balls] == [(40, 1), (40, 2)]
    assert balls[0].workspace_bytes == tiling.gaussian(9, 7, 9, 8, 196608).workspace_bytes == 2**24
