"""MMDetection3D's detectors that need opset 3, each cut down so that it exports in seconds."""

import re

import pytest

from tests.support import python
from tests.upstream.support import mm_config
from tests.upstream.test_export import (
    CENTERPOINT,
    PRELUDE,
    SMALL_CENTERPOINT,
    assert_refused_by_name,
    go_the_whole_way,
)

PART_A2 = "parta2/parta2_hv_secfpn_8xb2-cyclic-80e_kitti-3d-3class.py"
VOTENET = "votenet/votenet_8xb16_sunrgbd-3d.py"

SAMPLING = """
test_dataloader = dict(dataset=dict(pipeline=[
    _base_.test_pipeline[0],
    dict(type="PointSample", num_points=1024),
]))"""
SMALL_3DSSD = """
model = dict(
    backbone=dict(
        num_points=(256, 64, (32, 32)), fps_sample_range_lists=(-1, -1, (64, -1)),
    ),
    bbox_head=dict(vote_module_cfg=dict(num_points=32), vote_aggregation_cfg=dict(num_point=32)),
    test_cfg=dict(max_output_num=12),
)"""
# The proposals of the next two are large, since those that hold no point have equal scores.
SMALL_POINT_RCNN = """
model = dict(
    rpn_head=dict(bbox_coder=dict(mean_size=[[4, 4, 9]] * 3)),
    backbone=dict(num_points=(256, 64, 32, 16)),
    roi_head=dict(
        bbox_roi_extractor=dict(roi_layer=dict(num_sampled_points=32)),
        bbox_head=dict(
            num_points=(8, -1), radius=(0.4, 100), num_samples=(8, 8), sa_channels=([64], [512]),
        ),
    ),
    test_cfg=dict(rpn=dict(nms_cfg=dict(nms_post=21)), rcnn=dict(nms_thr=0.5)),
)"""
SMALL_PART_A2 = """
model = dict(
    data_preprocessor=dict(voxel_layer=dict(point_cloud_range=RANGE, voxel_size=[0.08, 0.08, 0.1])),
    middle_encoder=dict(sparse_shape=[41, 256, 256]),
    backbone=dict(layer_nums=[1, 1]),
    rpn_head=dict(
        anchor_generator=dict(ranges=[[0, -10.24, -5, 20.48, 10.24, -5]] * 3, sizes=[[4, 4, 9]] * 3),
    ),
    roi_head=dict(
        seg_roi_extractor=dict(roi_layer=dict(out_size=4)),
        bbox_roi_extractor=dict(roi_layer=dict(out_size=4)),
        bbox_head=dict(roi_feat_size=4),
    ),
)"""
SMALL_DYNAMIC_PILLARS = """
model = dict(
    data_preprocessor=dict(voxel_layer=dict(point_cloud_range=RANGE)),
    voxel_encoder=dict(point_cloud_range=RANGE),
    middle_encoder=dict(output_shape=[128, 128]),
    backbone=dict(layer_nums=[0, 0, 0]),
    bbox_head=dict(anchor_generator=dict(ranges=[[0, -10.24, -1, 20.48, 10.24, -1]])),
)"""
ONE_TASK = """
class_names = ["car"]
model["pts_backbone"] = dict(layer_nums=[0, 0, 0])
model["pts_bbox_head"]["tasks"] = [dict(num_class=1, class_names=["car"])]"""

NO_PROPOSALS = """
write_checkpoint_and_sweeps("config.py")
with open("config.py", "a") as config:  # only now, since drawing the weights needs many proposals
    print("\\nmodel['test_cfg'] = dict(rpn=dict(score_thr=0.1))", file=config)
assert _main("export config.py weights.pth out.onnx sweeps/street1.bin".split()) == 0
detector = onnx_bev.torch.load_detector("config.py", "weights.pth")
propose, counts = detector.network.rpn_head.predict, []

def counting(*args):
    (proposals,) = propose(*args)
    counts.append(len(proposals))
    return [proposals]

detector.network.rpn_head.predict = counting
points = np.float32([[9, 0, 0.9, 0]])
assert not len(detector(torch.from_numpy(points))[0]) and counts[0] == 0, counts
lowered = onnxruntime.InferenceSession(onnx_bev.lower("out.onnx").SerializeToString())
for session in (onnx_bev.InferenceSession("out.onnx"), lowered):
    assert session.run(["boxes"], {"points": points})[0].shape == (0, 7)

unseen = sweep(5, detector.point_format)
expected = detector(torch.from_numpy(unseen))[1].sort().values
assert len(expected) > 5
np.testing.assert_allclose(np.sort(lowered.run(["scores"], {"points": unseen})[0]), expected, atol=0.01)
"""


@pytest.mark.parametrize(
    ("stock", "changes"),
    [
        ("3dssd/3dssd_4xb4_kitti-3d-car.py", SMALL_3DSSD + SAMPLING),
        ("point_rcnn/point-rcnn_8xb2_kitti-3d-3class.py", SMALL_POINT_RCNN + SAMPLING),
        (
            "dynamic_voxelization/pointpillars_dv_secfpn_8xb6-160e_kitti-3d-car.py",
            SMALL_DYNAMIC_PILLARS,
        ),
        (CENTERPOINT.format("head-dcn_"), SMALL_CENTERPOINT + ONE_TASK),
    ],
    ids=["3DSSD", "PointRCNN", "dynamic pillars", "CenterPoint with DCN"],
)
def test_a_detector_goes_the_whole_way(stock, changes, tmp_path):
    go_the_whole_way(mm_config(tmp_path, stock, changes))


def test_part_a2_with_proposals_and_without(tmp_path):
    mm_config(tmp_path, PART_A2, SMALL_PART_A2)
    printed = python(PRELUDE + NO_PROPOSALS, cwd=tmp_path, with_torch=True)
    assert re.search(r" [1-9]\d+ boxes matched", printed), printed
    assert not re.search("warning: (?!upstream's own code fails)", printed), printed


def test_minkowski_engine_and_random_layers_are_refused_by_name(tmp_path):
    refused = {
        "MinkowskiEngine": ("fcaf3d/fcaf3d_2xb8_scannet-3d-18class.py", ""),
        "sample_mode='random' in bbox_head": (
            VOTENET,
            "model = dict(test_cfg=dict(sample_mode='random'))",
        ),
    }
    assert_refused_by_name(refused, tmp_path)
