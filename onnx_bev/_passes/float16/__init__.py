"""`onnx_bev.to_float16`: `precision` finds what must stay float32, and `halving` does the rest."""
