"""A project's detector as one PyTorch module, from a frame's tensors to its results."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch.utils.checkpoint
from torch import Tensor, nn

from onnx_bev.torch._adapt.absent import stay_on_the_cpu
from onnx_bev.torch._adapt.patches import Function, Patch, applied
from onnx_bev.torch._adapt.project import Project
from onnx_bev.torch._detectors.interface import Inputs, Outputs
from onnx_bev.torch._export.rewrites import SqueezingForCertain


@contextlib.contextmanager
def on_the_cpu() -> Iterator[None]:
    """Upstream moves its constants to a GPU, which must not happen even where there is one."""
    with (
        mock.patch.object(Tensor, "cuda", stay_on_the_cpu),
        mock.patch.object(nn.Module, "cuda", stay_on_the_cpu),
    ):
        yield


def _as_a_plain_call(checkpoint: Function) -> Function:
    return lambda function, *args, use_reentrant=None, **kwargs: function(*args, **kwargs)


# `checkpoint(block, ...)` only saves memory in training, and does not trace.
_WITHOUT_CHECKPOINTING = Patch("torch.utils.checkpoint:checkpoint", wrap=_as_a_plain_call)


class DetectorModule(nn.Module, abc.ABC):
    """Called eagerly, it is upstream's own code. Traced, it has a pipeline of ours, and patches."""

    project: Project
    config: Mapping[str, Any]
    network: nn.Module
    """Upstream's, into which the checkpoint is loaded."""
    classes: dict[int, str]
    """The name for each label."""
    notes: list[str]
    """Where it departs from upstream, and what the user must do beforehand."""
    own_patches: Sequence[Patch] = ()
    """Those for this kind of network, beside the project's."""
    edge_patches: Sequence[Patch] = ()
    """They mark values with `before_rounding` and change no result, so they are always in force."""

    @property
    @abc.abstractmethod
    def inputs(self) -> Inputs:
        """What goes in."""

    @property
    @abc.abstractmethod
    def outputs(self) -> Outputs:
        """What comes out."""

    @abc.abstractmethod
    def run_upstream(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Upstream's own data pipeline and network."""

    @abc.abstractmethod
    def run_traceably(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """The same network, after a data pipeline that is written in PyTorch."""

    def learn_from_checkpoint(self, meta: Mapping[str, Any], path: Path) -> None:
        """Take or check what a checkpoint says beside its weights, if the project saves any."""

    @property
    def patches(self) -> list[Patch]:
        """All that are in force in a trace."""
        return [
            _WITHOUT_CHECKPOINTING,
            *self.project.patches,
            *self.own_patches,
            *self.edge_patches,
        ]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        if torch.jit.is_tracing():
            with on_the_cpu(), applied(self.patches), SqueezingForCertain():
                return self.run_traceably(*inputs)
        with applied(patch for patch in self.patches if patch.for_few_points):
            return self.unpatched(*inputs)

    def unpatched(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Upstream's own result, which a file is proved against."""
        with on_the_cpu(), applied(self.edge_patches):
            return self.run_upstream(*inputs)
