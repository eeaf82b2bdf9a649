"""Sensor data, and the objects that a detector finds in it. None of this needs PyTorch."""

from onnx_bev.frames._detections import Detections
from onnx_bev.frames._detector import Detector
from onnx_bev.frames._frame import Camera, Frame
from onnx_bev.frames._occupancy import Occupancy
from onnx_bev.frames._readers.paths import read_frames
from onnx_bev.frames._scoring.kitti import score_kitti
from onnx_bev.frames._writers.kitti_lines import write_kitti
from onnx_bev.frames._writers.nuscenes_submission import open_nuscenes
from onnx_bev.frames._writers.picture import draw
from onnx_bev.frames._writers.rerun_recording import open_rerun

__all__ = [
    "Camera",
    "Detections",
    "Detector",
    "Frame",
    "Occupancy",
    "draw",
    "open_nuscenes",
    "open_rerun",
    "read_frames",
    "score_kitti",
    "write_kitti",
]
