"""The session's kernels for the stacks of convolutions that `onnx_bev._passes.empty_road` reads.

When the session opens, `applying` makes `steps` of each stack that may pay, and `rewrite` puts a
bridge node and an If in its place. In a run, `program` works out which cells are equal. Then it
either computes the steps with `products` and `winograd`, or leaves the frame to onnxruntime's own
layers in the If. No value is kept from one run to the next.

On an image no two cells are equal, but Winograd's method still beats onnxruntime's 3x3 Conv.
"""
