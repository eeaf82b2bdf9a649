"""`onnx_bev.torch.load_detector`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn
from unittest import mock

import torch

from onnx_bev._errors import Error
from onnx_bev.torch._adapt.checkouts import project_for
from onnx_bev.torch._adapt.importing import stand_in
from onnx_bev.torch._adapt.patches import log_misfits
from onnx_bev.torch._detectors.checkpoints import load_weights, read_weights
from onnx_bev.torch._detectors.module import DetectorModule, on_the_cpu


@contextlib.contextmanager
def upstream_errors(what: str) -> Iterator[None]:
    """Upstream's code raises whatever it meets."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except KeyError as error:  # upstream looks its modules and its settings up by name
        raise Error(f"{what}: upstream's code finds nothing under the name {error}") from error
    except Exception as error:
        raise Error(f"{what}: {type(error).__name__}: {error}") from error


def _refuse_download(request: Any, *args: Any, **kwargs: Any) -> NoReturn:
    url = getattr(request, "full_url", request)
    raise Error(f"the network's constructor tries to download {url}, and nothing is downloaded")


def build_detector(config: Path) -> DetectorModule:
    """The config's detector, with the weights that its constructors draw."""
    project = project_for(config)
    assert project.build is not None
    stand_in()
    with (
        on_the_cpu(),
        mock.patch.object(torch.hub, "urlopen", _refuse_download),
        upstream_errors(f"cannot build the detector of {config}"),
    ):
        detector = project.build(config)
    detector.project = project
    log_misfits(project.patches)
    return detector.eval().requires_grad_(False)


def load_detector(
    config: str | os.PathLike[str], checkpoint: str | os.PathLike[str]
) -> DetectorModule:
    """An OpenPCDet or MMDetection3D lidar detector as a module; see docs/detectors.md.

    It calls `stand_in`, and builds upstream's own network on the CPU.

    Args:
        config: OpenPCDet's `.yaml` file, or MMDetection3D's `.py` file, which is run as Python.
        checkpoint: The weights, as that project saves them. Nothing that it names is run.

    Returns:
        A module in eval mode, from `points` `[N, C]` to boxes, scores and int64 labels. Its
        `classes` has the name for each label, `columns` the names of the C columns, and `notes`
        what must be done to the points beforehand.

    Raises:
        InputError: The config has something that is not supported, or a weight does not fit.
        Error: A package is missing, or upstream's code fails to build the network.
    """
    config, checkpoint = Path(config).expanduser(), Path(checkpoint).expanduser()
    detector = build_detector(config)
    weights = read_weights(checkpoint)
    detector.notes += load_weights(detector.network, weights, checkpoint)
    detector.learn_from_checkpoint(weights.meta, checkpoint)
    return detector
