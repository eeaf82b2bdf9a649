"""OpenPCDet's detectors train under `stand_in`."""

import pytest

from tests.support import python
from tests.upstream.support import needs_pcdet, pcdet_config
from tests.upstream.test_export import PRELUDE

ONE_STEP = """
from pathlib import Path
from onnx_bev.torch._detectors.loading import build_detector

torch.manual_seed(0)
detector = build_detector(Path(sys.argv[1])).train().requires_grad_(True)
from pcdet.models import load_data_to_gpu

columns, data_set = len(detector.columns), detector._data_set
box = np.float32([[5, 1, -1, 3.9, 1.6, 1.5, 0.3, 0, 0]])[:, : 7 if columns == 4 else 9]
truth = {"gt_boxes": box, "gt_names": np.array([detector.classes[1]])}
frames = [data_set.prepare_data({"points": sweep(seed, detector.point_format), **truth}) for seed in (1, 3)]
batch = data_set.collate_batch(frames)
load_data_to_gpu(batch)
detector.network(batch)[0]["loss"].backward()
first, *others = (weight.grad for weight in detector.parameters())
assert first.any() and all(grad.isfinite().all() for grad in (first, *others))
"""


@needs_pcdet
@pytest.mark.parametrize(
    "stock",
    ["kitti_models/voxel_rcnn_car.yaml", "nuscenes_models/cbgs_voxel01_res3d_centerpoint.yaml"],
)
def test_one_step_gives_finite_gradients(stock, tmp_path):
    python(PRELUDE + ONE_STEP, pcdet_config(tmp_path, stock), with_torch=True)
