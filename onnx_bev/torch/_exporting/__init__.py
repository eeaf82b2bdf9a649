"""`onnx_bev.torch.export`: exporting, and proving the file before it is written."""
