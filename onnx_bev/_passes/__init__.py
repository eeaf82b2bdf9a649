"""Whole-model work on onnx-ir.

The modules here, and `float16`, are the tools that users call. The other folders are their steps.
"""
