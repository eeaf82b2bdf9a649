"""`onnx_bev.Detector`."""

import logging
import pickle

import numpy as np
import onnx
import onnxruntime
import pytest

from onnx_bev import Detector, InputError, ModelError, read_frames
from onnx_bev._detector_info import KEY, Column, DetectorInfo
from tests.frames.support import GRID, KITTI, echo_detector, stored
from tests.support import ROOT, parse, python

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

# A box of 4 x 2 x 1.5 at each point, with the intensity as its score and y as its label.
MODEL = """g (float[N, 4] points) => (float[N, 7] boxes, float[N] scores, int64[N] labels)
    <float[4, 7] pick = {1,0,0,0,0,0,0, 0,1,0,0,0,0,0, 0,0,1,0,0,0,0, 0,0,0,0,0,0,0},
     float[7] sizes = {0, 0, 0, 4, 2, 1.5, 0}, int64 one = {1}, int64 three = {3}> {
        positions = MatMul(points, pick)
        boxes = Add(positions, sizes)
        scores = Gather <axis = 1> (points, three)
        y = Gather <axis = 1> (points, one)
        labels = Cast <to = 7> (y)
    }"""
MIDDLE = "x, y and z are the box's middle"
BOTTOM = "x and y are the box's middle, and z its bottom"
POINTS = np.float32([[10, 1, -1, 0.3], [20, 2, -1, 0.1], [30, 2, -2, 0.9]])


def model(convention=MIDDLE, first_label=1, description=""):
    columns = [*(Column(axis, -3, 3) for axis in "xyz"), Column("intensity", 0, 1)]
    classes = dict(enumerate(["Car", "Bus"], first_label))
    result = parse(MODEL)
    info = DetectorInfo("test", classes, [], convention, columns, GRID)
    onnx.helper.set_model_props(result, {KEY: info.to_json()})
    result.doc_string = description
    return result


def street():
    points = stored("KITTI")
    points[:, 1] = 1 + abs(points[:, 1]) % 1
    return points


@pytest.mark.parametrize(("convention", "first_label", "lift"), [(MIDDLE, 1, 0), (BOTTOM, 0, 0.75)])
def test_one_convention_for_all_projects(convention, first_label, lift):
    detector = Detector(model(convention, first_label))
    found = detector(POINTS - np.float32([0, 1 - first_label, 0, 0]))
    assert found.boxes[:, 2].tolist() == [-1 + lift, -1 + lift, -2 + lift]
    assert (found.labels.tolist(), found.names) == ([0, 1, 1], ["Car", "Bus", "Bus"])
    assert (detector.classes, detector.columns) == (["Car", "Bus"], ["x", "y", "z", "intensity"])


@pytest.mark.parametrize(("least", "kept"), [(None, [0, 1, 2]), (0.3, [0, 2]), (2, [])])
def test_min_score(least, kept):
    found = Detector(model())(POINTS.tolist(), min_score=least)
    assert len(found) == len(found.names) == len(found.labels) == len(kept)
    assert found.boxes.shape[1] == 7 and np.array_equal(found.boxes[:, :3], POINTS[kept, :3])
    assert np.array_equal(found.scores, POINTS[kept, 3])


def test_a_bin_learns_its_width_from_the_detector(tmp_path):
    POINTS.tofile(tmp_path / "a.bin")
    (frame,) = read_frames(tmp_path)
    assert np.array_equal(Detector(model())(frame).scores, POINTS[:, 3])


def test_a_refusal_names_pythons_arguments():
    detector, points = Detector(model()), street()
    wide = np.column_stack([points * np.float32([1, 1, 1, 255]), points[:, 0]])
    with pytest.raises(InputError, match=r"pass columns=5, fields='x,y,z,intensity/255'$"):
        detector(wide)
    found = detector(wide, columns=5, fields="x,y,z,intensity/255")
    np.testing.assert_allclose(found.scores, points[:, 3], rtol=1e-6)


@pytest.mark.parametrize(
    ("points", "arguments", "cause"),
    [
        (POINTS, {"min_score": np.nan}, "'min_score' is nan"),
        (POINTS, {"min_score": "1"}, "'min_score' is '1'"),
        (POINTS, {"columns": 0}, "'columns' is 0"),
        (POINTS, {"fields": ["x"]}, "'fields' is"),
        (POINTS, {"fields": ""}, "is not a field"),
        ("a.bin", {}, "read it with read_frames"),
        (None, {}, "no lidar sweep"),
        (5, {}, "not rows of numbers"),
        ([[1], [1, 2]], {}, "not an array"),
        (np.stack([POINTS, POINTS]), {}, "not rows of numbers"),
        (np.ones((4, 99)), {}, "transpose"),
        (POINTS[:, :0], {}, "no columns"),
    ],
)
def test_bad_calls(points, arguments, cause):
    with pytest.raises(InputError, match=cause):
        Detector(model())(points, **arguments)


def test_what_is_a_warning_and_what_only_a_note(caplog):
    detector = Detector(model())
    with pytest.warns(UserWarning, match="left out 1 of 4 points") as caught:
        assert len(detector(np.vstack([POINTS, [1, 1, 1, np.nan]]))) == 3
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="none of its 3 points are in the detector's grid"):
        detector(POINTS - np.float32([0, 0, 6, 0]))
    with caplog.at_level(logging.INFO, "onnx_bev"):
        assert len(detector(np.vstack([POINTS, [np.nan] * 4]))) == 3
    assert "left out 1 of 4 points" in caplog.text


def test_a_pickled_detector_needs_no_file(tmp_path):
    onnx.save(
        echo_detector(None, KITTI),
        tmp_path / "m.onnx",
        save_as_external_data=True,
        size_threshold=0,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    detector = Detector(tmp_path / "m.onnx", options)
    for file in tmp_path.iterdir():
        file.unlink()
    copy = pickle.loads(pickle.dumps(detector))
    assert np.array_equal(copy(POINTS).boxes[:, :3], POINTS[:, :3])
    assert copy._session.get_session_options().intra_op_num_threads == 1


def test_a_model_that_cannot_give_detections():
    with pytest.raises(ModelError, match="not a detector"):
        Detector(parse(MODEL))
    with pytest.raises(ModelError, match="where a box's z is"):
        Detector(model(convention=""))
    with pytest.raises(ModelError, match="no class for the label 2"):
        Detector(model(first_label=0))(POINTS)


def test_a_waymo_file_of_0789614_lacks_the_tanh_and_refuses_a_raw_intensity():
    detector = Detector(model(description="the file takes points as WaymoDataset gives them: ..."))
    points = street()
    assert len(detector(points)) == len(points)
    points[0, 3] = 20
    with pytest.raises(InputError, match="export the detector again"):
        detector(points)


def test_a_released_detector_runs_without_pytorch():
    python(
        """
        import numpy as np, onnx_bev
        saved = np.load(f"{sys.argv[1]}.npz")
        found = onnx_bev.Detector(f"{sys.argv[1]}.onnx")(saved["input/points"])
        np.testing.assert_allclose(found.boxes, saved["output/boxes"], atol=1e-4)
        names = {1: "Car", 2: "Pedestrian", 3: "Cyclist"}
        assert found.names == [names[label] for label in saved["output/labels"]]
        """,
        ROOT / "tests/released/detector/0789614",
    )
