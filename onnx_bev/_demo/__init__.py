"""`onnx-bev demo`: a scene, three models and a picture of their results."""
