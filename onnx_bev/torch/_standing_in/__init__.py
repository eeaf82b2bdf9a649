"""`onnx_bev.torch.stand_in`: running code written for other packages on our operators."""
