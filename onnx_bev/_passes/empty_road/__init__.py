"""Skipping the empty road: convolutions of a scattered canvas, computed once for equal cells.

Most cells of a lidar's canvas are empty. Two cells whose windows hold the same things get the same
result, so a layer computes one row of channels for each distinct window. That is a row for every
cell that the points have reached, one for all the open road, and a few along the padded edges.

This folder reads the layers. `canvases` finds the scattered canvases, and `stacks` and `layers`
read the nodes that follow each one as `maps`. `entries` has the ways to a canvas's occupied cells,
and `layouts` works out which cells are equal. `branching` puts an If in a stack's place, with the
dense layers on one side. The other side is either `lowering`, in standard operators, or the
session's kernels in `onnx_bev._runtime.empty_road`.
"""
