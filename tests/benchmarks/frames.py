"""Whole detectors from points to boxes.

The files are those in the folder that ONNX_BEV_DETECTORS names, as `onnx-bev export` wrote them.
PyTorch is a peer too where NAME.onnx has NAME.pth beside it, and a link NAME.yaml or NAME.py to its
config. A network with cameras also needs a link NAME.json to a frame.
"""

import functools
import os
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import spconv.pytorch as spconv
import torch

import onnx_bev
from onnx_bev._detector_info import DetectorInfo
from onnx_bev.torch import load_detector
from onnx_bev.torch._adapt import importing
from tests.benchmarks import workloads
from tests.benchmarks.harness import Row, runner
from tests.benchmarks.sparse import on_one_thread
from tests.support import SHARED, options

_FOLDER = "ONNX_BEV_DETECTORS"
_POINTS_EVERYWHERE = 40_000
_CAMERAS_TARGET = 2


def files(with_cameras=False):
    if _FOLDER not in os.environ:
        print(f"Whole frames are skipped: {_FOLDER} names no folder of detectors", file=sys.stderr)
        return []
    paths = sorted(Path(os.environ[_FOLDER]).glob("*.onnx"))
    return [path for path in paths if (_info(path).rig is not None) == with_cameras]


def _info(path):
    metadata = onnx.load(path, load_external_data=False).metadata_props
    return DetectorInfo.from_metadata({entry.key: entry.value for entry in metadata})


def _at(positions, columns):
    """Points at these positions, with random intensities up to 1."""
    points = np.zeros((len(positions), columns), np.float32)
    points[:, :3] = positions
    intensities = np.random.default_rng(0).random(len(points))
    points[:, 3] = intensities if columns == 4 else intensities.round()  # nuScenes' are whole
    points[1::2, 4:] = 0.05  # these are sweeps that are joined already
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


def same_scores(mine, theirs):
    """Random weights give scores that tie, and rounding then decides a few boxes.

    SECOND's best two are 6e-8 apart. Which of them wins in NMS decides 8 of its 110 boxes.
    """
    gaps = np.abs(mine[1][:, None] - np.asarray(theirs[1]))
    assert min((gaps.min(axis) < 1e-4).mean() for axis in (0, 1)) > 0.9


def _with_real_spconv(path):
    """Upstream's module, on spconv's own layers, and on our kernels for its other operators."""
    with mock.patch.object(importing, "replace_spconv", return_value=[]):
        (config,) = (item for item in map(path.with_suffix, (".yaml", ".py")) if item.exists())
        detector = load_detector(config.resolve(), path.with_suffix(".pth"))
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
        yield Row(f"{path.stem}, one thread", ours, peers, None, check)


def cameras_in_pytorch():
    """Both start from decoded images. Upstream's pipeline gets them as uncompressed files."""
    for path in (path for path in files(with_cameras=True) if path.with_suffix(".pth").exists()):
        frames = list(onnx_bev.read_frames(path.with_suffix(".json").resolve()))
        upstream = _with_real_spconv(path)
        inputs = upstream.__self__.inputs
        (tensors,) = inputs.read(frames, None, None).tensors.values()
        session = onnx_bev.InferenceSession(path, options(1))
        ours = runner(session, dict(zip(inputs.shapes, tensors, strict=True)))
        peers = {"PyTorch": on_one_thread(upstream, *map(torch.from_numpy, tensors))}
        yield Row(f"{path.stem}, one thread", ours, peers, _CAMERAS_TARGET)


def _in_openvino(model):
    import openvino

    core = openvino.Core()
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    compiled = core.compile_model(core.read_model(model), "CPU", settings)
    return lambda feed: compiled(feed).to_tuple()


def lowered_frames():
    for path in files():
        feed, lowered = {"points": road(path)}, onnx_bev.lower(path).SerializeToString()
        ours = runner(onnx_bev.InferenceSession(path, options(1)), feed)
        peers = {
            "OpenVINO, lowered": functools.partial(_in_openvino(lowered), feed),
            "onnxruntime, lowered": runner(onnxruntime.InferenceSession(lowered, options(1)), feed),
        }
        yield Row(f"{path.stem}, one thread", ours, peers, None, same_scores)


GROUPS = (frames_in_pytorch, cameras_in_pytorch, lowered_frames)
