"""Narrowed camera and fusion networks of the installed MMDetection3D, from images to boxes."""

import re

import pytest

from tests.support import python
from tests.upstream.support import mm_config
from tests.upstream.test_export import PRELUDE

NARROW_RESNET = "dict(depth=50, stem_channels=8, base_channels=8)"
SMALL_FCOS3D = f"""
model = dict(
    backbone={NARROW_RESNET},
    neck=dict(in_channels=[32, 64, 128, 256], out_channels=32),
    bbox_head=dict(
        in_channels=32, feat_channels=32, cls_branch=(32,), dir_branch=(32,), attr_branch=(32,),
        reg_branch=((32,), (32,), (32,), (32,), ()), centerness_branch=(32,),
    ),
)"""
SMALL_MVXNET = f"""
GRID = dict(point_cloud_range=RANGE, voxel_size=[0.16, 0.16, 0.1])
model = dict(
    data_preprocessor=dict(voxel_layer=GRID),
    img_backbone={NARROW_RESNET},
    img_neck=dict(in_channels=[32, 64, 128, 256], out_channels=16),
    pts_voxel_encoder=dict(GRID, fusion_layer=dict(img_channels=16)),
    pts_middle_encoder=dict(sparse_shape=[41, 128, 128]),
)"""
WHOLE_WAY = """
from tests.upstream.support import camera_frame, write_checkpoint_for
config, has_points = sys.argv[1], "mvxnet" in open(sys.argv[1]).read()
write_checkpoint_for(config, camera_frame(1, has_points))
report = onnx_bev.torch.export_detector(config, "weights.pth", "out.onnx", camera_frame(1, has_points))
print(report)

module, unseen = onnx_bev.torch.load_detector(config, "weights.pth"), camera_frame(5, has_points)
(tensors,) = (inputs := module.inputs).read([unseen], None, None).tensors.values()
expected = np.column_stack(module(*map(torch.from_numpy, tensors)))
lowered = onnxruntime.InferenceSession(onnx_bev.lower("out.onnx").SerializeToString())
for session in (onnx_bev.InferenceSession("out.onnx"), lowered):
    found = np.column_stack(session.run(None, dict(zip(inputs.shapes, tensors))))
    twins = np.isclose(found[:, None], expected, rtol=1e-3, atol=0.01).all(2)
    assert len(expected) > 5 and min(twins.any(0).mean(), twins.any(1).mean()) >= 0.95
assert onnx_bev.Detector("out.onnx")(unseen).frame == ("lidar" if has_points else "front")
"""


@pytest.mark.parametrize(
    ("stock", "changes"),
    [
        ("fcos3d/fcos3d_r101-caffe-dcn_fpn_head-gn_8xb2-1x_nus-mono3d.py", SMALL_FCOS3D),
        ("mvxnet/mvxnet_fpn_dv_second_secfpn_8xb2-80e_kitti-3d-3class.py", SMALL_MVXNET),
    ],
    ids=["FCOS3D", "MVX-Net"],
)
def test_from_images_to_boxes(stock, changes, tmp_path):
    config = mm_config(tmp_path, stock, changes)
    printed = python(PRELUDE + WHOLE_WAY, config, cwd=tmp_path, with_torch=True)
    assert re.search(r"other calibration.* matched=[1-9].* warnings=\[\]", printed), printed
