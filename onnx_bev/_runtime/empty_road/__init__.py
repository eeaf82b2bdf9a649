"""Skipping the empty road: convolutions of a scattered canvas, computed once for equal cells.

Most cells of a lidar's canvas are empty. Two cells whose windows hold the same things get the same
result, so a layer computes one row of channels for each distinct window. That is a row for every
cell that the points have reached, one for all the open road, and a few along the padded edges.
Nothing is kept from one run to the next.

When the session opens, `canvases` finds the scattered canvases, `stacks` and `layers` read the
nodes that follow each one, and `rewrite` puts a bridge node and an If in their place. In a run,
`sizes` checks the canvas's shape, and `program` works out which cells are equal (`layouts`),
and then either computes the `steps` with `products` and `winograd`, or leaves the frame to
onnxruntime's own layers in the If.
"""
