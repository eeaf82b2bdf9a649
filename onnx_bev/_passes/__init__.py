"""Whole-model work on onnx-ir: loading, checking, converting and lowering."""
