"""The session, and every workaround for onnxruntime-extensions."""
