"""`onnx_bev.torch.load_detector`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, NoReturn
from unittest import mock

import torch

from onnx_bev._errors import Error
from onnx_bev.torch._adapt.checkouts import project_for
from onnx_bev.torch._adapt.importing import stand_in
from onnx_bev.torch._adapt.patches import log_misfits
from onnx_bev.torch._detectors.checkpoints import load_weights, read_weights
from onnx_bev.torch._detectors.configs import check_values
from onnx_bev.torch._detectors.failures import running_upstream
from onnx_bev.torch._detectors.module import DetectorModule, on_the_cpu


def _refuse_download(request: Any, *args: Any, **kwargs: Any) -> NoReturn:
    url = getattr(request, "full_url", request)
    raise Error(f"the network's constructor tries to download {url}, and nothing is downloaded")


def build_detector(config: Path) -> DetectorModule:
    """The config's detector, with the weights that its constructors draw."""
    project = project_for(config)
    assert project.read_config is not None and project.build is not None
    stand_in()
    with on_the_cpu(), mock.patch.object(torch.hub, "urlopen", _refuse_download):
        with running_upstream(f"cannot load {config}", project):
            settings = project.read_config(config)
        check_values(settings)
        with running_upstream(f"cannot build the detector of {config}", project, settings):
            detector = project.build(settings)
    detector.project, detector.config = project, settings
    log_misfits(detector.patches)
    return detector.eval().requires_grad_(False)


def load_detector(
    config: str | os.PathLike[str],
    checkpoint: str | os.PathLike[str],
    *,
    weights: str | None = None,
) -> DetectorModule:
    """A detector of OpenPCDet or MMDetection3D as a module; see docs/detectors.md.

    It calls `stand_in`, and builds upstream's own network on the CPU.

    Args:
        config: OpenPCDet's YAML file, or MMDetection3D's config, which is run as Python.
        checkpoint: A PyTorch checkpoint or a `.safetensors` file. Nothing that it names is run.
        weights: Which set to take, if it holds several for this network, such as `"ema"`.

    Returns:
        A module in eval mode, from `points` `[N, C]` to boxes, scores and int64 labels. Its
        `classes` has the name for each label, `columns` the names of the C columns, and `notes`
        what must be done to the points beforehand. One with cameras has its file's inputs and
        outputs; see docs/cameras.md.

    Raises:
        InputError: The config has something that is not supported, or a weight does not fit.
        Error: A package is missing, or upstream's code fails to build the network.
    """
    config, checkpoint = Path(config).expanduser(), Path(checkpoint).expanduser()
    detector = build_detector(config)
    saved = read_weights(checkpoint)
    detector.notes += load_weights(
        detector.network, saved, checkpoint, weights, detector.project.weights_key
    )
    detector.learn_from_checkpoint(saved.meta, checkpoint)
    return detector
