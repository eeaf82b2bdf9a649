"""A voxel CenterPoint of nuScenes' size, with seeded random weights: its boxes mean nothing.

`python -m models.voxel_centerpoint OUT.onnx [--columns 5]` exports it for KITTI or nuScenes.
"""

from __future__ import annotations

from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor, nn

from models import exporting
from onnx_bev.torch import nms3d, spconv, voxelization

REACH, VOXEL, GRID, STRIDE = 54.0, 0.075, (41, 1440, 1440), 8
VOXEL_POINTS, VOXELS, CANDIDATES = 10, 160_000, 100
CLASSES_OF_TASKS = (1, 2, 2, 1, 2, 2)
REGRESSIONS = {"offset": 2, "z": 1, "sizes": 3, "rotation": 2, "velocity": 2}


def sparse_layer(library: ModuleType, layer: nn.Module) -> nn.Module:
    return library.SparseSequential(layer, nn.BatchNorm1d(layer.out_channels), nn.ReLU())


def sparse_backbone(columns: int, library: ModuleType = spconv) -> nn.Module:
    """CenterPoint's 21 sparse layers. `library` may also be the real `spconv.pytorch`."""

    def submanifold(inputs: int, channels: int) -> nn.Module:
        key = f"stage{channels}"
        return library.SubMConv3d(inputs, channels, 3, bias=False, indice_key=key)

    class Residual(library.SparseModule):
        def __init__(self, channels: int) -> None:
            super().__init__()
            self.layers = library.SparseSequential(
                sparse_layer(library, submanifold(channels, channels)),
                submanifold(channels, channels),
                nn.BatchNorm1d(channels),
            )

        def forward(self, x: spconv.SparseConvTensor) -> spconv.SparseConvTensor:
            return x.replace_feature((self.layers(x).features + x.features).relu())

    first_layers = [
        submanifold(columns, 16),
        library.SparseConv3d(16, 32, 3, 2, 1, bias=False),
        library.SparseConv3d(32, 64, 3, 2, 1, bias=False),
        library.SparseConv3d(64, 128, 3, 2, (0, 1, 1), bias=False),
    ]
    stages = []
    for layer in first_layers:
        channels = layer.out_channels
        stages += [sparse_layer(library, layer), Residual(channels), Residual(channels)]
    squash = library.SparseConv3d(128, 128, (3, 1, 1), (2, 1, 1), bias=False)
    return library.SparseSequential(*stages, sparse_layer(library, squash))


def dense_layer(layer: nn.Conv2d | nn.ConvTranspose2d) -> nn.Module:
    return nn.Sequential(layer, nn.BatchNorm2d(layer.out_channels), nn.ReLU())


def conv(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return dense_layer(nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False))


class Neck(nn.Module):
    """SECOND's two stages on the map from above, joined at the first one's size."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(conv(256, 128), *(conv(128, 128) for _ in range(5)))
        self.coarse = nn.Sequential(conv(128, 256, 2), *(conv(256, 256) for _ in range(5)))
        self.from_fine = dense_layer(nn.Conv2d(128, 256, 1, bias=False))
        self.from_coarse = dense_layer(nn.ConvTranspose2d(256, 256, 2, 2, bias=False))

    def forward(self, x: Tensor) -> Tensor:
        fine = self.fine(x)
        return torch.cat([self.from_fine(fine), self.from_coarse(self.coarse(fine))], 1)


class Task(nn.Module):
    """The heads of one group of classes, and their decoding into boxes, logits and classes."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.heads = nn.ModuleDict(
            (name, nn.Sequential(conv(64, 64), nn.Conv2d(64, channels, 3, padding=1)))
            for name, channels in {"heatmap": classes, **REGRESSIONS}.items()
        )

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        side = GRID[2] // STRIDE
        logits, best = self.heads["heatmap"](x).flatten().topk(CANDIDATES)
        classes, cells = best // (side * side), best % (side * side)
        at = {name: self.heads[name](x)[0].flatten(1)[:, cells].t() for name in REGRESSIONS}

        corner = torch.stack([cells % side, cells // side], 1)
        xy = (corner + at["offset"].sigmoid()) * (VOXEL * STRIDE) - REACH
        sizes = 2 * at["sizes"].tanh().exp()  # random weights would overflow a bare exp
        yaw = torch.atan2(at["rotation"][:, :1], at["rotation"][:, 1:])
        boxes = torch.cat([xy, at["z"], sizes, yaw, at["velocity"]], 1)
        keep = nms3d(boxes[:, :7], logits, 0.2)
        keep = keep[logits[keep] > 0]  # empty ground gives exactly 0
        return boxes[keep], logits[keep], classes[keep]


class VoxelCenterPoint(nn.Module):
    """From points `[N, columns]` to boxes `[kept, 9]`, their scores and their labels."""

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.backbone = sparse_backbone(columns)
        self.neck = nn.Sequential(Neck(), conv(512, 64))
        self.tasks = nn.ModuleList(map(Task, CLASSES_OF_TASKS))

    def voxels(self, points: Tensor) -> spconv.SparseConvTensor:
        """Each voxel's mean point, scaled so that random weights give moderate numbers."""
        bounds = [-REACH, -REACH, -5, REACH, REACH, 3]
        voxels, coors, counts = voxelization(
            points, [VOXEL, VOXEL, 0.2], bounds, VOXEL_POINTS, VOXELS
        )
        means = (voxels.sum(1) / counts[:, None] / REACH).tanh()
        indices = torch.cat([torch.zeros_like(coors[:, :1]), coors], 1)
        return spconv.SparseConvTensor(means, indices, GRID, batch_size=1)

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        from_above = self.backbone(self.voxels(points)).dense().flatten(1, 2)
        encoded = self.neck(from_above)
        boxes, logits, labels = [], [], []
        for number, task in enumerate(self.tasks):
            task_boxes, task_logits, classes = task(encoded)
            boxes.append(task_boxes)
            logits.append(task_logits)
            labels.append(classes + sum(CLASSES_OF_TASKS[:number]))
        return torch.cat(boxes), torch.cat(logits).sigmoid(), torch.cat(labels)


def build(columns: int) -> VoxelCenterPoint:
    return exporting.randomised(VoxelCenterPoint(columns))


def export(columns: int, path: Path) -> None:
    example, outputs = torch.rand(99, columns), ["boxes", "scores", "labels"]
    exporting.export(build(columns), path, "points", example, {0: "N"}, outputs)


if __name__ == "__main__":
    exporting.lidar_command(export, __doc__)
