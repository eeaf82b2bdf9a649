"""`onnx-bev export` on the projects' own code. Each test is a child, since `stand_in` lasts."""

import os
import re

import pytest

from tests.docs.test_pages import PAGES, program
from tests.support import ROOT, python
from tests.upstream.support import mm_config, needs_pcdet, pcdet_config

PILLARS = "pointpillars/pointpillars_hv_secfpn_8xb6-160e_kitti-3d-3class.py"
SMALL_PILLARS = """
model = dict(
    data_preprocessor=dict(voxel_layer=dict(point_cloud_range=RANGE)),
    voxel_encoder=dict(point_cloud_range=RANGE),
    middle_encoder=dict(output_shape=[128, 128]),
    bbox_head=dict(anchor_generator=dict(ranges=[[0, -10.24, -1, 20.48, 10.24, -1]] * 3)),
)"""
SMALL_SECOND = """
model = dict(
    data_preprocessor=dict(voxel_layer=dict(point_cloud_range=RANGE, voxel_size=[0.08, 0.08, 0.1])),
    middle_encoder=dict(sparse_shape=[41, 256, 256]),
)"""
SMALL_CENTERPOINT = """
WIDE = [-12.8, -12.8, -5, 12.8, 12.8, 3]
model = dict(
    data_preprocessor=dict(voxel_layer=dict(point_cloud_range=WIDE)),
    pts_voxel_encoder=dict(point_cloud_range=WIDE),
    pts_middle_encoder=dict(output_shape=(128, 128)),
    pts_bbox_head=dict(bbox_coder=dict(pc_range=WIDE[:2])),
)"""
# It drops a box that holds few points, as a chair-sized one does in a street. So these are larger.
SMALL_VOTENET = """
model = dict(
    backbone=dict(num_points=(256, 128, 64, 32)),
    bbox_head=dict(vote_aggregation_cfg=dict(num_point=128), bbox_coder=dict(mean_sizes=[[8, 8, 8]] * 10)),
)"""
CENTERPOINT = "centerpoint/centerpoint_pillar02_second_secfpn_{}8xb4-cyclic-20e_nus-3d.py"

PRELUDE = f"""
import sys; sys.path.append({str(ROOT)!r})
import os, numpy as np, onnx, onnxruntime, torch, onnx_bev, onnx_bev.torch
from onnx_bev._cli.main import main as _main
from tests.upstream.support import sweep, write_checkpoint_and_sweeps
sys.path.append(os.environ.get("PCDET", ""))
"""
WHOLE_WAY = """
config = sys.argv[1]
write_checkpoint_and_sweeps(config)
assert _main(["export", config, "weights.pth", "out.onnx", "sweeps/street1.bin"]) == 0

detector = onnx_bev.torch.load_detector(config, "weights.pth")
weights = sum(value.nbytes for value in detector.network.state_dict().values())
assert os.path.getsize("out.onnx") < 1.3 * weights + 2e6
assert all(name in str(onnx.load("out.onnx").metadata_props) for name in detector.classes.values())
lowered = onnxruntime.InferenceSession(onnx_bev.lower("out.onnx").SerializeToString())
unseen = sweep(5, detector.point_format)
for points in (unseen, unseen[::500], np.ones_like(unseen[:1]) * np.float32(0.5), unseen[:0]):
    expected = np.column_stack(detector(torch.from_numpy(points)))
    assert len(expected) > 5 or points is not unseen
    for session in (onnx_bev.InferenceSession("out.onnx"), lowered):
        found = np.column_stack(session.run(["boxes", "scores", "labels"], {"points": points}))
        assert len(points) or not len(found)
        if points is unseen:
            twins = np.isclose(found[:, None], expected, rtol=1e-3, atol=0.02).all(2)
            assert min(twins.any(0).mean(), twins.any(1).mean()) >= 0.95
"""


# `[openpcdet]` must be enough, without what the other extras bring.
WITH_ITS_EXTRA_ALONE = """
sys.modules.update(dict.fromkeys(["cv2", "matplotlib", "mmcv", "mmengine", "shapely", "six"]))
"""


def go_the_whole_way(config, start=""):
    printed = python(PRELUDE + start + WHOLE_WAY, config, cwd=config.parent, with_torch=True)
    assert re.search(r"5 frames.* [1-9]\d* boxes matched", printed), printed
    assert "warning" not in printed, printed


@pytest.mark.parametrize(
    ("stock", "changes"),
    [
        (PILLARS, SMALL_PILLARS),
        ("second/second_hv_secfpn_8xb6-80e_kitti-3d-3class.py", SMALL_SECOND),
        (CENTERPOINT.format(""), SMALL_CENTERPOINT),
        (CENTERPOINT.format("head-circlenms_"), SMALL_CENTERPOINT),
        ("votenet/votenet_8xb16_sunrgbd-3d.py", SMALL_VOTENET),
    ],
    ids=["PointPillars", "SECOND", "CenterPoint", "CenterPoint with circles", "VoteNet"],
)
def test_mmdetection3d(stock, changes, tmp_path):
    go_the_whole_way(mm_config(tmp_path, stock, changes))


@needs_pcdet
@pytest.mark.parametrize(
    "stock",
    [
        "kitti_models/pointpillar.yaml",
        "kitti_models/second_iou.yaml",
        "kitti_models/pv_rcnn.yaml",
        "kitti_models/voxel_rcnn_car.yaml",
        "nuscenes_models/cbgs_voxel0075_voxelnext.yaml",
    ],
)
def test_openpcdet(stock, tmp_path):
    go_the_whole_way(pcdet_config(tmp_path, stock), WITH_ITS_EXTRA_ALONE)


def test_a_users_own_module_runs_and_an_empty_proof_is_refused(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from mmdet3d.models import Anchor3DHead\nfrom mmdet3d.registry import MODELS\n"
        "@MODELS.register_module()\nclass Doubting(Anchor3DHead):\n"
        "    def forward_single(self, x):\n"
        "        scores, *rest = super().forward_single(x)\n"
        "        return scores - 99, *rest\n"
    )
    changes = "\ncustom_imports = dict(imports=['mine'])\nmodel['bbox_head']['type'] = 'Doubting'"
    config = mm_config(tmp_path, PILLARS, SMALL_PILLARS + changes)
    code = """
write_checkpoint_and_sweeps("config.py")
sys.stderr = sys.stdout
assert _main("export config.py weights.pth out.onnx sweeps".split()) == 1
assert not os.path.exists("out.onnx")"""
    assert "finds no boxes in any frame" in python(
        PRELUDE + code, cwd=config.parent, with_torch=True
    )


def assert_refused_by_name(refused, tmp_path):
    """`refused` has a stock config and its changes, by the words that its error must have."""
    configs = []
    for number, (stock, changes) in enumerate(refused.values()):
        (tmp_path / str(number)).mkdir()
        configs.append(mm_config(tmp_path / str(number), stock, changes))
    (tmp_path / "empty.bin").touch()
    code = """
sys.stderr = sys.stdout
for config in sys.argv[1:]:
    assert _main(["export", config, "absent.pth", "out.onnx", "empty.bin"]) == 1"""
    printed = python(PRELUDE + code, *configs, cwd=tmp_path, with_torch=True)
    errors = [line for line in printed.splitlines() if line.startswith("error: ")]
    assert [name in line for name, line in zip(refused, errors, strict=True)] == [True] * len(
        refused
    ), errors


def test_what_is_not_handled_is_refused_by_name(tmp_path):
    pipeline = "test_dataloader = dict(dataset=dict(pipeline=[*_base_.test_pipeline, {}]))"
    refused = {
        "with flips": (
            "centerpoint/centerpoint_voxel0075_second_secfpn_head-dcn-circlenms_8xb4-flip-tta-cyclic-20e_nus-3d.py",
            "",
        ),
        "ImVoxelNet": ("imvoxelnet/imvoxelnet_8xb4_kitti-3d-car.py", ""),
        "decode_head": ("pointnet2/pointnet2_ssg_2xb16-cosine-50e_s3dis-seg.py", ""),
        "'RandomJitterPoints'": (PILLARS, pipeline.format("dict(type='RandomJitterPoints')")),
        "GlobalRotScaleTrans": (PILLARS, pipeline.format("dict(type='GlobalRotScaleTrans')")),
        "Mistyped": (PILLARS, "model = dict(neck=dict(type='Mistyped'))"),
        "tries to download": (PILLARS, "custom_imports = dict(imports=['fetching'])"),
    }
    (tmp_path / "fetching.py").write_text(
        "import pathlib, torch\ntorch.hub.download_url_to_file(pathlib.Path(__file__).as_uri(), 'copy')"
    )
    assert_refused_by_name(refused, tmp_path)


def test_a_config_with_a_bom_that_builds_on_the_packages_own(tmp_path):
    (tmp_path / "config.py").write_text(f"_base_ = ['mmdet3d::{PILLARS}']", "utf-8-sig")
    code = """
write_checkpoint_and_sweeps("config.py")
open("empty.bin", "w").close()
sys.stderr = sys.stdout
assert _main("export config.py weights.pth out.onnx empty.bin".split()) == 1"""
    assert "hold no points" in python(PRELUDE + code, cwd=tmp_path, with_torch=True)


def test_a_missing_package_gets_the_command(tmp_path):
    (tmp_path / "sweep.bin").touch()
    code = """
sys.modules["mmdet"], sys.stderr = None, sys.stdout
assert _main("export config.py weights.pth out.onnx sweep.bin".split()) == 1"""
    printed = python(PRELUDE + code, cwd=mm_config(tmp_path, PILLARS).parent, with_torch=True)
    (command,) = re.findall("pip install .*", printed)
    assert "mmdet" in printed and command in (PAGES[0].parent / "docs/detectors.md").read_text(
        "utf-8"
    )


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "'export'" in program(page)], ids=lambda page: page.name
)
def test_the_manuals_commands(page, tmp_path):
    os.rename(mm_config(tmp_path, PILLARS, SMALL_PILLARS), tmp_path / "pointpillars.py")
    start = 'write_checkpoint_and_sweeps("pointpillars.py", "pointpillars.pth")\n'
    python(PRELUDE + start + program(page), cwd=tmp_path, with_torch=True)
    assert len(list(tmp_path.glob("pictures/*.png"))) == 2
