"""From what the user passes as a model to onnx-ir, and back. `loading` is the way in."""
