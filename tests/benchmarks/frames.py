"""Whole detectors from points to boxes.

The files are those in the folder that ONNX_BEV_DETECTORS names, as `onnx-bev export` wrote them.
PyTorch is a peer too where NAME.onnx has NAME.pth beside it, and a link NAME.yaml to its config.
"""

import functools
import json
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import spconv.pytorch as spconv
import torch

import onnx_bev
from onnx_bev._detector_info import DetectorInfo
from onnx_bev._runtime.empty_road import applying
from onnx_bev.torch import load_detector
from onnx_bev.torch._adapt import importing
from tests.benchmarks import workloads
from tests.benchmarks.harness import Row, runner
from tests.benchmarks.sparse import on_one_thread
from tests.support import SHARED, assert_same, options, python

_FOLDER = "ONNX_BEV_DETECTORS"
_TARGETS = {"pv_rcnn": (1.6, 3), "centerpoint": (1.3, 2), "pointpillar": (2.3, 3.3)}
_TARGETS["second"] = _TARGETS["pointpillar"]
"""Against the dense session and against PyTorch, by the first of these words in a file's name."""
_LOWERED_PV_RCNN_TARGET = 1 / 1.6
_FULL_TARGET = 0.9
_POINTS_EVERYWHERE = 40_000
_NUDGE = 3e-4
_OFF = "our session, dense"

_OPEN_AND_RUN = """
    import json, re, sys, time
    import numpy as np, onnx_bev, onnxruntime
    from onnx_bev._runtime.empty_road import applying

    if sys.argv[3] == "off":
        applying.is_wanted = lambda *args: False
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    start = time.perf_counter()
    session = onnx_bev.InferenceSession(sys.argv[1], options)
    seconds = time.perf_counter() - start
    for _ in range(3):
        session.run(None, {"points": np.load(sys.argv[2])})
    peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
    print(json.dumps([seconds, int(peak) / 1024]))
"""


def files():
    if _FOLDER not in os.environ:
        print(f"Whole frames are skipped: {_FOLDER} names no folder of detectors", file=sys.stderr)
        return []
    return sorted(Path(os.environ[_FOLDER]).glob("*.onnx"))


def _info(path):
    metadata = onnx.load(path, load_external_data=False).metadata_props
    return DetectorInfo.from_metadata({entry.key: entry.value for entry in metadata})


def _at(positions, columns):
    """Points at these positions, with random intensities, and zeros in any further column."""
    points = np.zeros((len(positions), columns), np.float32)
    points[:, :3] = positions
    points[:, 3] = np.random.default_rng(0).random(len(points))
    return points


def road(path):
    """The KITTI sweep for a detector of four columns, or else a nuScenes frame of ten sweeps."""
    columns = len(_info(path).columns)
    if columns == 4:
        return workloads.sweep("KITTI")
    if not workloads.REAL:
        return _at(workloads.sweep("nuScenes")[:, :3], columns)
    cells = np.load(SHARED / "data/nuscenes/voxels_zyx.npy")[:, ::-1]
    return _at((cells + 0.5) * [0.075, 0.075, 0.2] + [-54, -54, -5], columns)


def everywhere(path):
    info = _info(path)
    least, greatest = np.reshape(info.grid_range, (2, 3))
    positions = np.random.default_rng(0).uniform(least, greatest, (_POINTS_EVERYWHERE, 3))
    return _at(positions, len(info.columns))


def dense_session(path, threads):
    with mock.patch.object(applying, "is_wanted", return_value=False):
        return onnx_bev.InferenceSession(path, options(threads))


def same_scores(mine, theirs):
    """Boxes with nearly equal scores may change places, so only the sorted scores are compared."""
    assert_same([np.sort(mine[1])], [np.sort(theirs[1])])


def _row(name, path, points, threads, target):
    ours = runner(onnx_bev.InferenceSession(path, options(threads)), {"points": points})
    dense = runner(dense_session(path, threads), {"points": points})
    return Row(name, ours, {_OFF: dense}, target, same_scores)


def _targets(path):
    return next((pair for word, pair in _TARGETS.items() if word in path.stem), (None, None))


def whole_frames():
    for path in files():
        target, _ = _targets(path)
        yield _row(f"{path.stem}, one thread", path, road(path), 1, target)
        yield _row("The same, two threads", path, road(path), 2, target)


def full_frames():
    for path in files():
        points = everywhere(path)
        yield _row(f"{path.stem}, points everywhere, one thread", path, points, 1, _FULL_TARGET)
        yield _row("The same, two threads", path, points, 2, _FULL_TARGET)


def _with_real_spconv(path):
    """Upstream's module, on spconv's own layers, and on our kernels for its other operators."""
    with mock.patch.object(importing, "replace_spconv", return_value=[]):
        detector = load_detector(path.with_suffix(".yaml").resolve(), path.with_suffix(".pth"))
    for layer in detector.modules():
        if isinstance(layer, spconv.conv.SparseConvolution):
            layer.training = True  # on a CPU, spconv adds a bias in this mode only
    return detector.unpatched


def frames_in_pytorch():
    for path in (path for path in files() if path.with_suffix(".pth").exists()):
        points = road(path)
        ours = runner(onnx_bev.InferenceSession(path, options(1)), {"points": points})
        peer = on_one_thread(_with_real_spconv(path), torch.from_numpy(points))
        peers = {"PyTorch with spconv": peer}
        # A ball takes its first hits, and spconv's CPU build has its sites in another order.
        check = None if "pv_rcnn" in path.stem else same_scores
        yield Row(f"{path.stem}, one thread", ours, peers, _targets(path)[1], check)


def _in_openvino(model):
    import openvino

    core = openvino.Core()
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    compiled = core.compile_model(core.read_model(model), "CPU", settings)
    return lambda feed: compiled(feed).to_tuple()


def _tell_agreement(session, in_openvino, points):
    """KITTI's coordinates are whole millimetres, so many lie on a cell's edge. Nudged, few do."""
    for name, frame in (("as it is", points), ("nudged", points + np.float32(_NUDGE))):
        mine = np.column_stack(session.run(None, {"points": frame}))
        theirs = np.column_stack(in_openvino({"points": frame}))
        distances = np.abs(mine[:, None] - theirs).max(2).min(1, initial=np.inf)
        twins = distances[distances < 0.01]
        print(
            f"The frame {name}: OpenVINO gives {len(theirs)} boxes, among them {len(twins)} of "
            f"our {len(mine)}, within {twins.max(initial=0):.1g}",
            file=sys.stderr,
        )


def lowered_frames():
    for path in files():
        feed, lowered = {"points": road(path)}, onnx_bev.lower(path).SerializeToString()
        plain = runner(onnxruntime.InferenceSession(lowered, options(1)), feed)
        dense = {_OFF: runner(dense_session(path, 1), feed)}
        target = _LOWERED_PV_RCNN_TARGET if "pv_rcnn" in path.stem else None
        yield Row(f"{path.stem}, lowered, one thread", plain, dense, target, same_scores)

        session, in_openvino = onnx_bev.InferenceSession(path, options(1)), _in_openvino(lowered)
        _tell_agreement(session, in_openvino, feed["points"])
        peers = {"OpenVINO, lowered": functools.partial(in_openvino, feed)}
        yield Row(f"{path.stem}, one thread", runner(session, feed), peers)


def _in_a_new_process(path, points, mode):
    """Seconds to open, and the peak MB after three runs."""
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "points.npy"), points)
        printed = python(_OPEN_AND_RUN, path, Path(folder, "points.npy"), mode, env=os.environ)
    return json.loads(printed)


def report_opening():
    """Opening may take 2 s longer, and the peak may rise by a tenth. Linux only."""
    paths = files()
    if paths:
        print("\n| Detector | Points | Opening, s, ours / dense | Peak MB, ours / dense |")
        print("| --- " * 4 + "|")
    for path in paths:
        _in_a_new_process(path, road(path), "on")  # compiles the kernels
        for frame in (road, everywhere):
            seconds, peak = _in_a_new_process(path, frame(path), "on")
            dense_seconds, dense_peak = _in_a_new_process(path, frame(path), "off")
            times = f"{seconds:.1f} / {dense_seconds:.1f}" + " **missed**" * (
                seconds > dense_seconds + 2
            )
            peaks = f"{peak:.0f} / {dense_peak:.0f}" + " **missed**" * (peak > 1.1 * dense_peak)
            print(f"| {path.stem} | {frame.__name__} | {times} | {peaks} |", flush=True)


GROUPS = (whole_frames, full_frames, frames_in_pytorch, lowered_frames)
