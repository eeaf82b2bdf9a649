"""Copies of MMDetection3D's old extensions, which only their kernels' source tells apart."""

import pytest

torch = pytest.importorskip("torch")

from onnx_bev.torch._projects.mmdetection3d.extensions import recognise  # noqa: E402


@pytest.mark.parametrize(("axis", "cell"), [("x", [3, 2, 1]), ("z", [1, 2, 3])])
def test_the_order_of_a_voxels_axes(axis, cell):
    extension = recognise(f"coors_offset[0] = -1;\n  coors_offset[0] = c_{axis};")
    voxelize = extension.wrappers["voxelize"]["_Voxelization"]
    arguments = torch.tensor([[3.5, 2.5, 1.5]]), [1, 1, 1], [0, 0, 0, 4, 4, 4]
    assert voxelize(*arguments, 5, 9)[1].tolist() == [cell]
    assert voxelize(*arguments, -1, -1).tolist() == [cell]


@pytest.mark.parametrize(("sign", "kept"), [("+", [0, 1]), ("-", [0, 2])])
def test_the_way_that_a_box_turns(sign, kept):
    """A long box at 45 degrees covers either the square above its right half, or the one below."""
    source = (
        "center_x = (box[0] + box[2]) / 2;"
        f"new_x =\n (p.x - center.x) * angle_cos {sign} (p.y - center.y) * angle_sin"
    )
    boxes = torch.tensor([[-4, -0.5, 4, 0.5, torch.pi / 4], [1, 1, 2, 2, 0], [1, -2, 2, -1, 0]])
    keep = torch.zeros(3, dtype=torch.int64)
    count = recognise(source).functions["nms_gpu"](boxes, keep, 0.05, 0)
    assert keep[:count].tolist() == kept


def test_an_unknown_source():
    assert recognise("int main() {}") is None
