"""Three small models without weights, in ONNX's text syntax. Running this writes their files."""

from __future__ import annotations

from pathlib import Path

import onnx

from onnx_bev import streets
from onnx_bev.geometry import Grid

REACH, CELL = 38.4, 0.3
GRID = Grid(x=(-REACH, REACH, CELL), y=(-REACH, REACH, CELL), z=(-4, 2, 6))
CELLS = GRID.shape[2]
RADIUS = 2.0
CLASSES = len(streets.CLASSES)

_GRAPHS = {
    "camera_bev": f"""
        (float[cameras, bins, rows, columns] depth, float[cameras, rows, columns, 3] colours,
         int32[points] ranks_depth, int32[points] ranks_feat, int32[points] ranks_bev)
        => (float[1, 1, {CELLS}, {CELLS}, 3] mean_colour)
        <int64[8] one_more_channel = {{0, 0, 0, 0, 0, 0, 0, 1}},
         float one = {{1}}, float tiny = {{1e-9}},
         int64[2] three_and_one = {{3, 1}}>
        {{
            feat = Pad(colours, one_more_channel, one)
            [pool] sums = onnx_bev.BEVPoolV3 <b = 1, d = 1, h = {CELLS}, w = {CELLS}, c = 4>
                (depth, feat, ranks_depth, ranks_feat, ranks_bev)
            colour_sum, weight = Split <axis = 4> (sums, three_and_one)
            divisor = Max(weight, tiny)
            mean_colour = Div(colour_sum, divisor)
        }}""",
    "lidar_neighbourhoods": f"""
        (float[N, 3] points, float[M, 3] centres) => (int32[M, 512] neighbours)
        {{
            planar = Transpose(points)
            point_count = Shape <end = 1> (points)
            centre_count = Shape <end = 1> (centres)
            [query] neighbours = onnx_bev.StackBallQuery <max_radius = {RADIUS}, sample_num = 512>
                (planar, centres, point_count, centre_count)
        }}""",
    "centerpoint_targets": f"""
        (float[N, 7] boxes, int32[N] labels)
        => (float[{CLASSES}, {CELLS}, {CELLS}] heatmap, float[8, 500] targets)
        <int32 one = {{1}}>
        {{
            planar = Transpose(boxes)
            class_ids = Add(labels, one)
            [encode] center_int, radius, mask, ind, targets = onnx_bev.Gaussian <
                feature_map_stride = 1, gaussian_overlap = 0.1, min_radius = 4, num_max_objs = 500,
                voxel_size_x = {CELL}, voxel_size_y = {CELL},
                pc_range_x = {-REACH}, pc_range_y = {-REACH},
                feature_map_size_x = {CELLS}, feature_map_size_y = {CELLS},
                norm_bbox = 1, flip_angle = 0
            > (planar)
            [draw] heatmap = onnx_bev.DrawGaussianToHeatmap <
                num_classes = {CLASSES}, feature_map_size_x = {CELLS}, feature_map_size_y = {CELLS}
            > (mask, class_ids, center_int, radius)
        }}""",
}


def build() -> dict[str, onnx.ModelProto]:
    header = '<ir_version: 10, opset_import: ["": 18, "onnx_bev": 1], producer_name: "onnx_bev">'
    return {
        name: onnx.parser.parse_model(f"{header} {name} {graph}") for name, graph in _GRAPHS.items()
    }


if __name__ == "__main__":
    for name, model in build().items():
        onnx.save(model, Path(__file__).with_name(f"{name}.onnx"))
