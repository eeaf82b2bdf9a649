"""Looking at and editing an onnx-ir graph. Nothing here knows a file or an operator."""
