"""`onnx_bev.operator`: a spec, a kernel and a lowering made from a user's plain functions."""
