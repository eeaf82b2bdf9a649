"""Functions with the habits that keep upstream's from tracing, for tests that lack those projects."""

import torch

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


class Head:
    grid_sample = staticmethod(
        lambda x, grid: torch.nn.functional.grid_sample(x, grid, align_corners=True)
    )

    def pool(self, batch):
        grids = batch["grids"]
        return self.grid_sample(
            batch["spatial_features_2d"].expand(grids.shape[0], -1, -1, -1), grids
        )
