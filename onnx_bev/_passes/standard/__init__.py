"""Work on standard nodes: folding their constants, and raising their opset."""
