"""Recording what an export assumes, so that the file can check it on every run.

`if x.max() > 1:` asks a tensor for a Python value. An exporter records only the branch that its
example took, and if every example takes it, no comparison with PyTorch can show that. So each such
answer gets a guard: a bool, computed in the graph, which says that the answer is still the same.
The guards leave the exporter as extra outputs, and `nodes` turns those into checks.
"""
