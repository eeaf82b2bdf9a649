"""`onnx-bev demo`: the packaged detector on one frame, and a picture of its boxes."""
