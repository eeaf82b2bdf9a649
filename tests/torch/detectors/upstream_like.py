"""Functions with the habits that keep upstream's from tracing, for tests that lack those projects."""

import math

import torch
from torch.utils.checkpoint import checkpoint

import onnx_bev.torch as bev


def best_rows(rows):
    chosen = []
    rows = rows[rows[:, 0] > 0.5]
    if rows.shape[0] > 0:
        chosen = rows[:, 0].topk(min(20, rows.shape[0])).indices
    return rows[chosen], rows.new_ones(len(chosen)), rows.new_ones(max([1, len(rows)]))


def pooled(rows):
    return rows[:, None].squeeze() + rows[:, 0].squeeze(-1)[:, None]


def in_parts(rows):
    if rows.shape[0] > 8:
        return torch.cat([-rows[8 * part : 8 * part + 8] for part in range(rows.shape[0] // 8 + 1)])
    return -rows


sample = bev.furthest_point_sample


def keypoints(rows):
    picked = sample(rows[None], 10)[0]
    if rows.shape[0] < 10:
        picked = picked[: rows.shape[0]].repeat(int(10 / rows.shape[0]) + 1)[:10]
    return picked


def best_sites(*, obj, K, center, vel=None):
    scores, sites = obj[:, 0].topk(K)
    return center[sites[scores > 0.1]]


def near(rois, points, radius, part=100):
    if points.shape[0] < part:
        is_near = (points[:, None] - rois).norm(dim=-1).min(1).values < radius
    else:
        is_near = torch.cat([near(rois, some, radius)[1] for some in points.split(part - 1)])
    return points[is_near] if is_near.sum() != 0 else points[:1], is_near


def by_sectors(points, wanted, sectors):
    turns = [(math.atan2(y, x) + math.pi) / (2 * math.pi) for x, y, _ in points.tolist()]
    picked = []
    for sector in range(sectors):
        own = points[[int(turn * sectors) == sector for turn in turns]]
        if share := min(len(own), math.ceil(len(own) / len(points) * wanted)):
            picked.append(own[bev.furthest_point_sample(own[None], share)[0]])
    return torch.cat(picked)


def occupied_cells(rows):
    cells = (rows[:, :2, None, None] * (rows[:, 2:, None, None] > 0.5)).nonzero()
    if cells.shape[0] < 3:
        return torch.nn.functional.pad(torch.arange(len(rows))[:, None], (0, 3))
    return cells


def counted(rows):
    return checkpoint(torch.cos, torch.arange((rows > 0.5).sum().item()) * 1.0, use_reentrant=False)


class Head:
    grid_sample = staticmethod(
        lambda x, grid: torch.nn.functional.grid_sample(x, grid, align_corners=True)
    )

    def pool(self, batch):
        grids = batch["grids"]
        return self.grid_sample(
            batch["spatial_features_2d"].expand(grids.shape[0], -1, -1, -1), grids
        )
