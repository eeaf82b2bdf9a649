"""Our side of OpenPCDet, without it: the pipeline, and what is refused. tests/upstream has the rest."""

import pytest

import onnx_bev

torch = pytest.importorskip("torch")
EasyDict = pytest.importorskip("easydict").EasyDict

from onnx_bev.torch._detectors import openpcdet  # noqa: E402

VOXELS = {
    "NAME": "transform_points_to_voxels",
    "VOXEL_SIZE": [1, 1, 2],
    "MAX_POINTS_PER_VOXEL": 2,
    "MAX_NUMBER_OF_VOXELS": {"train": 1, "test": 9},
}


def config(steps=(VOXELS,), **model):
    encoding = {
        "encoding_type": "absolute_coordinates_encoding",
        "used_feature_list": ["x", "y", "z", "time"],
    }
    data = {
        "POINT_CLOUD_RANGE": [0, 0, -1, 4, 4, 1],
        "POINT_FEATURE_ENCODING": encoding,
        "DATA_PROCESSOR": [{"NAME": "mask_points_and_boxes_outside_range"}, *steps],
    }
    return EasyDict(DATA_CONFIG=data, MODEL=model)


class Echo(torch.nn.Module):
    def forward(self, batch):
        self.batch = batch
        return [dict.fromkeys(("pred_boxes", "pred_scores", "pred_labels"), batch["points"])], {}


@pytest.fixture
def detector():
    made = openpcdet.OpenPcDetector.__new__(openpcdet.OpenPcDetector)
    torch.nn.Module.__init__(made)
    made.network, made._data = Echo(), config().DATA_CONFIG
    made.columns, made.grid_range = ["x", "y", "z", "intensity", "time"], [0.0, 0, -1, 4, 4, 1]
    return made


def test_the_pipeline(detector):
    """The range is of x and y alone, with its ends."""
    points = torch.tensor(
        [
            [1.5, 2, 0, 7, 1],
            [4, 4, 0, 7, 2],
            [1, 1, 9, 7, 3],
            [5, 1, 0, 7, 4],
            [1, 1, torch.nan, 7, 5],
        ]
    )
    detector._with_pieces(points)
    batch = detector.network.batch
    assert batch["points"].tolist() == [[0, 1.5, 2, 0, 1], [0, 4, 4, 0, 2], [0, 1, 1, 9, 3]]
    assert batch["voxels"].tolist() == [[[1.5, 2, 0, 1], [0, 0, 0, 0]]]
    assert (batch["voxel_coords"].tolist(), batch["voxel_num_points"].tolist()) == (
        [[0, 0, 2, 1]],
        [1],
    )


@pytest.mark.parametrize("points", [torch.zeros(0, 5), torch.tensor([[1.0, 1, 9, 0, 0]])])
def test_a_frame_with_no_point_in_the_grid(points, detector):
    assert [len(part) for part in detector._with_pieces(points)] == [0, 0, 0]
    assert len(detector.network.batch["voxels"]) == 1


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        (config([{**VOXELS, "DOUBLE_FLIP": True}]), "DOUBLE_FLIP"),
        (config([{"NAME": "remove_ground"}]), "remove_ground"),
        (config(VFE={"NAME": "ImageVFE"}), "ImageVFE"),
        (config(BACKBONE_3D={"USE_IMG": True}), "USE_IMG"),
    ],
)
def test_what_is_refused_by_name(settings, name):
    with pytest.raises(onnx_bev.InputError, match=name):
        openpcdet._refuse_what_we_lack(settings)
