"""A pillar detector, from raw points to boxes, with seeded random weights: its boxes mean nothing.

`python -m models.pillar_detector OUT.onnx [--columns 5]` exports it for KITTI or nuScenes.
"""

from __future__ import annotations

from pathlib import Path

import torch
from torch import Tensor, nn

from models import exporting
from models.exporting import conv
from onnx_bev.torch import bev_pool, nms3d, voxelization

REACH, PILLAR, CELLS, STRIDE = 51.2, 0.32, 320, 2
PILLAR_POINTS, PILLARS, CLASSES, CANDIDATES = 20, 30000, 3, 300


class PillarDetector(nn.Module):
    """Points `[N, columns]` in; boxes `[kept, 7]`, their scores and their labels out."""

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.pillar_net = nn.Linear(columns + 5, 32)
        self.backbone = nn.Sequential(conv(32, 32, STRIDE), conv(32, 32), conv(32, 32))
        self.heatmap, self.regression = nn.Conv2d(32, CLASSES, 1), nn.Conv2d(32, 8, 1)

    def pillars(self, points: Tensor) -> Tensor:
        """PointPillars' features of each pillar, scattered on a `[1, 32, y, x]` map."""
        bounds = [-REACH, -REACH, -5, REACH, REACH, 3]
        voxels, coors, counts = voxelization(
            points, [PILLAR, PILLAR, 8], bounds, PILLAR_POINTS, PILLARS
        )
        z, y, x = coors.unbind(1)
        xyz = voxels[:, :, :3]
        from_mean = xyz - xyz.sum(1, keepdim=True) / counts[:, None, None]
        from_centre = xyz[:, :, :2] - ((torch.stack([x, y], 1)[:, None] + 0.5) * PILLAR - REACH)
        decorated = torch.cat([xyz / REACH, voxels[:, :, 3:].tanh(), from_mean, from_centre], 2)
        real = torch.arange(PILLAR_POINTS) < counts[:, None]
        features = (self.pillar_net(decorated).relu() * real[:, :, None]).amax(1)
        return bev_pool(
            features, torch.stack([y, x, z, torch.zeros_like(z)], 1), 1, 1, CELLS, CELLS
        ).squeeze(2)

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        encoded, side = self.backbone(self.pillars(points)), CELLS // STRIDE
        logits, best = self.heatmap(encoded).flatten().topk(CANDIDATES)
        labels, cells = best // (side * side), best % (side * side)
        offset, z, sizes, sin, cos = (
            self.regression(encoded)[0].flatten(1)[:, cells].t().split([2, 1, 3, 1, 1], 1)
        )
        xy = (torch.stack([cells % side, cells // side], 1) + offset.sigmoid()) * (
            PILLAR * STRIDE
        ) - REACH
        boxes = torch.cat([xy, z, 2 * sizes.tanh().exp(), torch.atan2(sin, cos)], 1)
        keep = nms3d(boxes, logits, 0.2)
        keep = keep[logits[keep] > 0]  # empty ground gives exactly 0
        return boxes[keep], logits[keep].sigmoid(), labels[keep]


def build(columns: int) -> PillarDetector:
    return exporting.randomised(PillarDetector(columns))


def export(columns: int, path: Path) -> None:
    exporting.export(
        build(columns),
        path,
        "points",
        torch.rand(99, columns),
        {0: "N"},
        ["boxes", "scores", "labels"],
    )


if __name__ == "__main__":
    exporting.lidar_command(export, __doc__)
