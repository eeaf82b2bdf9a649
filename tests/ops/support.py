"""What the operators' test files share.

Each operator has a file `test_<its folder>.py`, with a property test of its kernel. Other tests find
these names in it, where it has them:

- `torch_calls()`: TorchCalls by name, which are run, compiled and exported.
- `omitted_attributes(case)`: what `torch.ops` needs for attributes that have no default.
- `NOT_IN_OPENVINO`: the cases that OpenVINO cannot run, each with the reason in docs/deploying.md.
- `benchmark()`: its rows of `make bench`.
"""

import functools
import importlib
import importlib.util
from typing import NamedTuple
from unittest import mock

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

import onnx_bev
from onnx_bev._compute import context
from onnx_bev._compute.context import Context
from onnx_bev._opdef import Case
from onnx_bev._opdef.call import BoundCall
from tests.support import OPS, assert_same, inferred, integer_inputs, model_of, reference, stock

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


def scattered_frames(rng):
    """A neighbour search's inputs, with enough centres for several strips of several chunks."""
    frames = rng.integers(1, 4)
    point_counts, center_counts = rng.choice([0, 1, 40, 300, 400], (2, frames))
    both = cloud(rng, point_counts.sum() + center_counts.sum(), 3)
    with np.errstate(over="ignore"):
        both *= rng.choice(np.float32([1, 1, 4, 1e-22, 1e19]))
    xyz, centers = np.split(both, [point_counts.sum()])
    inputs = {"xyz": xyz.T.copy(), "center_xyz": centers}
    return inputs | {"xyz_batch_cnt": point_counts, "center_xyz_batch_cnt": center_counts}


@functools.cache
def _lowered_session(model_bytes):
    return stock(onnx_bev.lower(model_bytes), threads=2)


def lowering_agrees(name, inputs, **attrs):
    """The lowered node matches the reference bit for bit, in stock onnxruntime."""
    op, case = OPS[name], Case("", inputs, attrs)
    session = _lowered_session(model_of(op, case, dynamic=True).SerializeToString())
    for result, expected in zip(session.run(None, inputs), reference(op, case), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


def ints(high, *shape):
    return torch.randint(high, shape)


def boxes(n):
    return torch.rand(n, 7) * torch.tensor([9, 9, 1, 5, 5, 2, 3]) + 0.1


def frame_counts(n):
    return torch.tensor([n - 3, 3])
