"""A whole upstream project in small, and its record. It shows how to add a project.

`checkout/` stands for what a user has cloned: code that expects a compiled extension, reads its
data with NumPy, and skips NMS if there are no boxes. `record.py` is all that onnx_bev needs for it,
and `camera_record.py` for its networks with cameras.
"""
