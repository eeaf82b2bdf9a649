"""PV-RCNN's set abstraction of raw points, with seeded random weights: its features mean nothing.

`python -m models.set_abstraction OUT.onnx [--columns 5]` exports it for KITTI or nuScenes.
"""

from __future__ import annotations

from pathlib import Path

import torch
from torch import Tensor, nn

from models import exporting
from onnx_bev.torch import ball_query, furthest_point_sample, grouping_operation

KEYPOINTS, RADII, SAMPLES = 2048, (0.4, 0.8), 16


class SetAbstraction(nn.Module):
    """From points `[N, columns]` to keypoints `[2048, 3]` and their features `[2048, 64]`."""

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.mlps = nn.ModuleList(
            nn.Sequential(nn.Linear(columns, 16), nn.ReLU(), nn.Linear(16, 32), nn.ReLU())
            for _ in RADII
        )

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor]:
        xyz = points[:, :3]
        keypoints = xyz[furthest_point_sample(xyz[None], KEYPOINTS)[0].long()]
        counts = torch.full((1,), points.shape[0]), torch.tensor([KEYPOINTS])
        features = []
        for radius, mlp in zip(RADII, self.mlps, strict=True):
            balls = ball_query(0, radius, SAMPLES, xyz, keypoints, *counts)
            grouped = grouping_operation(points, balls, *counts).transpose(1, 2)
            local = torch.cat([grouped[:, :, :3] - keypoints[:, None], grouped[:, :, 3:].tanh()], 2)
            features.append(mlp(local).amax(1))
        return keypoints, torch.cat(features, 1)


def build(columns: int) -> SetAbstraction:
    return exporting.randomised(SetAbstraction(columns))


def export(columns: int, path: Path) -> None:
    exporting.export(
        build(columns), path, "points", torch.rand(99, columns), {0: "N"}, ["keypoints", "features"]
    )


if __name__ == "__main__":
    exporting.lidar_command(export, __doc__)
