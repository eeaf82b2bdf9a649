"""Keeps the suite's workers from wasting the few cores that they share."""

import copy
import functools
import gc
import importlib.util
import logging
import os

import pytest

# By default PyTorch's idle threads spin, and take the core that another worker needs.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

# PyTorch and numba keep millions of objects alive, which frequent collections walk in vain.
gc.set_threshold(100_000)


@pytest.fixture(autouse=True, scope="session")
def one_stock_registry():
    """The default exporter takes a second to build its table, so each export gets a copy of one."""
    if not importlib.util.find_spec("torch"):
        yield
        return
    from onnx_bev.torch._binding.nodes import REGISTRY

    build_once = functools.cache(REGISTRY.original)

    def copied(*args, **kwargs):
        built = build_once(*args, **kwargs)
        registry = copy.copy(built)
        registry.functions = {target: list(found) for target, found in built.functions.items()}
        return registry

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(REGISTRY, "original", copied)
        yield


@pytest.fixture(autouse=True, scope="session")
def no_note_on_compiling():
    """Whether a test meets a kernel first depends on the order, and on the cache."""
    logging.getLogger("onnx_bev.compiling").disabled = True
