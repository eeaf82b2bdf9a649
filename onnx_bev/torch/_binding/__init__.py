"""How an operator becomes a PyTorch call and an ONNX node."""
