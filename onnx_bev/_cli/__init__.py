"""The `onnx-bev` command: argument parsing, files and printing."""
