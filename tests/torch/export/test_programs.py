"""Short programs give the same types, shapes and values in a traced file as in PyTorch."""

import random

import numpy as np
import pytest
import torch

import onnx_bev
import onnx_bev.torch as bev
from tests.torch.export import programs

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

EXAMPLES = [programs.sample(seed=0, rows=5), programs.sample(seed=1, rows=7)]
UNSEEN = [programs.sample(seed=2, rows=2), programs.sample(seed=5, rows=3)]


def is_valid(program):
    try:
        return all(torch.is_tensor(*programs.run([program], x)) for x in EXAMPLES + UNSEEN)
    except (IndexError, RuntimeError, TypeError):
        return False


def assert_exports_rightly(texts, path, dynamo=False):
    """They share one file, since most of an export's time does not depend on its length."""
    bev.export(lambda x: programs.run(texts, x), [(x,) for x in EXAMPLES], path, dynamo=dynamo)
    session = onnx_bev.InferenceSession(path)
    for x in UNSEEN:
        results = session.run(None, {"x": x.numpy()})
        for text, result, expected in zip(texts, results, programs.run(texts, x), strict=True):
            np.testing.assert_allclose(result, expected.numpy(), 1e-5, strict=True, err_msg=text)


@pytest.mark.filterwarnings("ignore:nothing is proved about")  # some masks select nothing
@pytest.mark.parametrize(
    ("kind", "count"),
    [
        (programs.indexing, 60),
        (programs.assignment, 60),
        (programs.mixed_types, 150),
        (programs.one_type, 80),
        (programs.sizes, 50),
    ],
)
@pytest.mark.slow
def test_random_programs(kind, count, tmp_path):
    generator = random.Random(0)
    texts = sorted(filter(is_valid, {kind(generator) for _ in range(count)}))
    assert len(texts) > count / 3
    assert_exports_rightly(texts, tmp_path / "m.onnx")


IDIOMS = """
y = x[(f32 < -0.5) + (f32 > 0.5)]
y = x[:, x[0, :, :, 0] > 0, :]
y = f32 * True
y = f32[torch.arange(n), i64[:, 0] % 2 - 1]
y = f32[:, [one_flags.long(), one_flags.long() - 1]]
y = x[x[:, 0, 0, 0] > 9][:, [0, 1], [1, 2]].sum(0)
y = i32 >> 1
y = f32 % 0.1
y = one_f64 * 0.1
y = f32.frac()
y = f32.sort(dim=0, descending=True, stable=True)[1]
y = torch.hstack([f32, i32])
y = f32 + torch.linspace(0.5, n - 0.5, 4) / n
y = flags.scatter(1, i64[:, :1] % 4, True)
y = f32.clone(); y.scatter_(1, i64[:, :1] % 4, f32 * 2)
y = f32.clone(); y.index_put_((i64[:, 0] % 2, i64[:, 1] % 2), f32[:, 0], accumulate=True)
y = f32.clone(); y.copy_(i32)
y = flags.clone(); y[:, 0].fill_(True)
y = x.clone(); y[x[:, 0, 0, 0] > 0] = x[0, 0, 0]
y = x.clone(); y[i64[:2, 0] % 2 * 0 + torch.arange(2), :, [2, 0]] = x[:2, :, 1]
""".strip().splitlines()


def test_idioms_of_real_models(tmp_path):
    assert_exports_rightly(IDIOMS, tmp_path / "m.onnx")


UNDER_BOTH_EXPORTERS = """
import copy; y = copy.deepcopy({"calibration": [f32]})["calibration"][0] + 1
y = i64 + -(-n // 2)
y = i64 + (n - 9) // 2
y = torch.div(f32 + 0.9375, 0.1, rounding_mode="floor")
y = f32 // 0.1
""".strip().splitlines()


@pytest.mark.parametrize("dynamo", [False, True])
def test_deep_copies_and_floor_division(dynamo, tmp_path):
    assert_exports_rightly(UNDER_BOTH_EXPORTERS, tmp_path / "m.onnx", dynamo)


def test_a_sparse_tensor_takes_its_batch_size_from_its_int32_cells(tmp_path):
    def dense(features, cells):
        return bev.spconv.SparseConvTensor(features, cells, [2, 9], cells[-1, 0] + 1).dense()

    def example(*frames):
        cells = [[frame, 1, column] for column, frame in enumerate(frames)]
        return torch.rand(len(frames), 2), torch.tensor(cells, dtype=torch.int32)

    bev.export(dense, [example(0, 0), example(0, 1, 1)], tmp_path / "m.onnx", dynamo=False)
    features, cells = example(0, 1, 2, 2)
    feed = {"features": features.numpy(), "cells": cells.numpy()}
    (result,) = onnx_bev.InferenceSession(tmp_path / "m.onnx").run(None, feed)
    np.testing.assert_array_equal(result, dense(features, cells), strict=True)
