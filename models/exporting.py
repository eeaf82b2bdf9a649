"""What the network scripts share: seeded random weights, and an export that says so."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import torch
from torch import nn

Network = TypeVar("Network", bound=nn.Module)
LABEL = "Seeded random weights, never trained: the outputs test the plumbing and detect nothing."


def randomised(network: Network) -> Network:
    """Draw weights that keep activations near 1, with zero biases. BatchNorm stays the identity."""
    generator = torch.Generator().manual_seed(0)
    for name, parameter in network.named_parameters():
        if parameter.dim() > 1:
            nn.init.kaiming_normal_(parameter, generator=generator)
        elif name.endswith("bias"):
            nn.init.zeros_(parameter)
    return network.eval().requires_grad_(False)


def conv(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, padding=1), nn.ReLU())


def export(
    network: nn.Module,
    path: Path,
    name: str,
    example: torch.Tensor,
    dynamic: Mapping[int, str],
    outputs: Sequence[str],
) -> None:
    """Export a network of one input, called `name`, as one file."""
    shapes = ({axis: torch.export.Dim(size) for axis, size in dynamic.items()},)
    program = torch.onnx.export(
        network,
        (example,),
        input_names=[name],
        output_names=list(outputs),
        dynamic_shapes=shapes,
        verbose=False,
    )
    assert program is not None
    program.model.doc_string = LABEL
    path.parent.mkdir(parents=True, exist_ok=True)
    program.save(path, external_data=False)


def lidar_command(write: Callable[[int, Path], None], description: str) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("out", type=Path)
    parser.add_argument(
        "--columns",
        type=int,
        choices=(4, 5),
        default=4,
        help="4 for KITTI (default), 5 for nuScenes",
    )
    arguments = parser.parse_args()
    write(arguments.columns, arguments.out)
