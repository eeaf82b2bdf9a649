"""Sensor data, and the objects that a detector finds in it. None of this needs PyTorch."""

from onnx_bev.frames._detections import Detections
from onnx_bev.frames._detector import Detector
from onnx_bev.frames._frame import Camera, Frame
from onnx_bev.frames._readers.paths import read_frames

__all__ = ["Camera", "Detections", "Detector", "Frame", "read_frames"]
