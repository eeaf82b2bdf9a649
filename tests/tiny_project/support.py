"""Driving the tiny project from a test, which imports the fixture `checkout`."""

import logging
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import onnx_bev.torch
from onnx_bev.torch._adapt import absent, extensions, importing, project
from onnx_bev.torch._adapt.project import PROJECTS
from tests.support import ROOT
from tests.tiny_project.record import PROJECT

CONFIG, MODEL = Path("checkout/configs/pillars.cfg"), Path("checkout/tinydet/model.py")
WEIGHTS = {
    "head.weight": torch.tensor([[0, 0, 1.0, 9], [0, 0, -1, 9]]),
    "head.bias": -5 * torch.ones(2),
}


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    """A copy to edit. What `stand_in` does to the process is undone, or else left out."""
    shutil.copytree(
        ROOT / "tests/tiny_project/checkout",
        tmp_path / "checkout",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    monkeypatch.chdir(tmp_path)
    torch.save({"state_dict": WEIGHTS}, "weights.pth")
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(absent, "provide", lambda: None)
    monkeypatch.setattr(importing, "replace_spconv", list)
    monkeypatch.setattr(logging.getLogger("onnx_bev"), "handlers", [])
    monkeypatch.setattr(extensions, "_stand_ins", {})
    monkeypatch.setattr(project, "_added_by_configs", {})
    PROJECTS.append(PROJECT)
    yield
    PROJECTS.pop()
    logging.getLogger("onnx_bev").setLevel(logging.NOTSET)
    for name in [name for name in sys.modules if name.startswith("tinydet")]:
        del sys.modules[name]


def sweep(seed=0, brightest=1.0):
    return (
        np.random.default_rng(seed)
        .uniform([0, -8, -1, 0], [32, 8, 1, brightest], (400, 4))
        .astype("f4")
    )


def fork(old, new):
    assert old in MODEL.read_text()
    MODEL.write_text(MODEL.read_text().replace(old, new))


def export(frames=None, **options):
    frames = [sweep()] if frames is None else frames
    return onnx_bev.torch.export_detector(CONFIG, "weights.pth", "out.onnx", frames, **options)


def run(points):
    return onnx_bev.InferenceSession("out.onnx").run(None, {"points": points})
