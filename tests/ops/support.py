"""What the operators' test files share.

Each operator has a file `test_<its folder>.py`, with a property test of its kernel. Other tests find
these names in it, where it has them:

- `torch_calls()`: TorchCalls by name, which are run, compiled and exported.
- `omitted_attributes(case)`: what `torch.ops` needs for attributes that have no default.
- `NOT_IN_OPENVINO`: the cases that OpenVINO cannot run, each with the reason in docs/deploying.md.
- `benchmark()`: its rows of `make bench`.
"""

import importlib
import importlib.util
from typing import NamedTuple
from unittest import mock

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

from onnx_bev._compute import context
from onnx_bev._compute.context import Context
from onnx_bev._opdef import Case
from onnx_bev._opdef.call import BoundCall
from tests.support import OPS, assert_same, inferred, integer_inputs, reference

if importlib.util.find_spec("torch"):
    import torch

    import onnx_bev.torch as bev
else:  # only `torch_calls` uses them
    torch = bev = None

seeded = settings(max_examples=60, deadline=None, derandomize=True, database=None)
generators = st.integers(0, 2**32).map(np.random.default_rng)
counts = st.lists(st.sampled_from([0, 1, 2, 9, 40, 300]), max_size=4)
channels = st.sampled_from([1, 5, 8, 21, 112])
WILD = [np.nan, np.inf, -np.inf, 1e30, -3e38, 1e-40, -0.0]


class TorchCall(NamedTuple):
    function: object
    make_inputs: object
    """Makes the arguments, given a size."""
    nodes: int = 1
    differentiable: bool = False


def declared(op, name, default=None):
    """Something that the operator's own test file offers."""
    return getattr(importlib.import_module(f"tests.ops.test_{op.function_name}"), name, default)


@mock.patch.object(context, "_WAKE_NS", 1)  # so that work of any size is shared between threads
def agree(name, inputs, attrs, earlier=None):
    """The kernel matches the reference, and itself bit for bit, whatever the threads, constants and earlier calls."""
    op, case = OPS[name], Case("", inputs, attrs)
    attrs, expected, results = inferred(op, case).attrs, reference(op, case), set()
    for threads, fixed in ((1, []), (2, []), (5, []), (3, [] if earlier else integer_inputs(case))):
        fed = [name for name in inputs if name not in fixed]
        shapes = {name: array.shape for name, array in inputs.items()}
        call = BoundCall(
            op, attrs, "", fed, {name: inputs[name] for name in fixed}, Context(threads), shapes
        )
        call([(earlier or inputs)[name] for name in fed])
        outputs = [output for output in call([inputs[name] for name in fed]) if output is not None]
        assert_same(outputs, expected)
        results.add(b"".join(output.tobytes() for output in outputs))
    assert len(results) == 1


def cloud(rng, *shape, wild=True):
    """Coordinates on a coarse lattice, which makes ties and duplicates, or continuous; near or far from zero."""
    values = rng.integers(-4, 5, shape) / 4 if rng.random() < 0.5 else rng.uniform(-1.5, 1.5, shape)
    values = values + rng.choice([0, 0, 0, 1000, -(2**23), 2**31])
    return np.where(rng.random(shape) < 0.02 * wild, rng.choice(WILD, shape), values).astype("f4")


def ints(high, *shape):
    return torch.randint(high, shape)


def boxes(n):
    return torch.rand(n, 7) * torch.tensor([9, 9, 1, 5, 5, 2, 3]) + 0.1


def frame_counts(n):
    return torch.tensor([n - 3, 3])
