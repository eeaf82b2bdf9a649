import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.ops.support import TorchCall, agree, bev, boxes, generators, seeded, torch
from tests.support import assert_same


@seeded
@given(generators, st.integers(0, 5), st.integers(0, 70), st.integers(0, 2), st.booleans())
def test_overlap(rng, rows, columns, mode_flag, aligned):
    rows = columns if aligned else rows
    pool = rng.uniform([0, 0, 0, -0.3, -0.3, 1, -7], [6, 6, 1, 4, 3, 2, 7], (40, 7))
    if rng.random() < 0.5:  # boxes that touch, coincide, nest or have no area
        pool = pool.round() * [1, 1, 1, 1, 1, 1, rng.choice([0, np.pi / 4])]
    pool[:, 0] += rng.choice([0, 5000, 2**23])
    format_flag = int(rng.choice([1, 3]))
    pool = (pool if format_flag == 3 else pool[:, [0, 1, 3, 4, 6]]).astype("f4", order="C")
    inputs = {"boxes_a": rng.choice(pool, rows), "boxes_b": rng.choice(pool, columns)}
    attrs = {"format_flag": format_flag, "mode_flag": mode_flag, "aligned": int(aligned)}
    agree("BoxesOverlapBev", inputs, attrs | {"clockwise": int(rng.integers(2))})


def overlaps(a, b):
    flat_a, flat_b = a[:, [0, 1, 3, 4, 6]], b[:, [0, 1, 3, 4, 6]]
    return (
        bev.boxes_iou3d(a, b),
        bev.box_iou_rotated(flat_a, flat_b, "iof", clockwise=False),
        bev.box_iou_rotated(flat_a, flat_a + 0.1, aligned=True),
    )


def torch_calls():
    return {"overlaps": TorchCall(overlaps, lambda n: (boxes(n), boxes(n + 2)), nodes=3)}


def corners(all_boxes):
    """`[N, 4]` complex numbers, counter-clockwise."""
    x, y, _, dx, dy, _, yaw = torch.from_numpy(all_boxes).double().T[:, :, None]
    along, across = torch.tensor([[1, -1, -1, 1], [1, 1, -1, -1]])
    return x + 1j * y + (along * dx + 1j * across * dy) / 2 * torch.exp(1j * yaw)


def in_shapely(a, b):
    """Its tree finds the pairs that meet."""
    import shapely

    rows, columns = (shapely.polygons(torch.view_as_real(corners(x)).numpy()) for x in (a, b))
    i, j = shapely.STRtree(columns).query(rows, "intersects")
    areas = np.zeros((len(a), len(b)), "f4")
    areas[i, j] = shapely.area(shapely.intersection(rows[i], columns[j]))
    return [areas]


def swept_within(polygons, others):
    """Twice the area that the parts of the polygons' edges inside the others sweep round zero."""
    edges, sides = (x.roll(-1, 1) - x for x in (polygons, others))
    depths = (sides.conj()[:, None] * (polygons[:, :, None] - others[:, None])).imag
    rates = (sides.conj()[:, None] * edges[:, :, None]).imag
    enters = torch.where(rates > 0, -depths / rates, 0).amax(2).clamp(min=0)
    leaves = torch.where(rates < 0, -depths / rates, 1).amin(2).clamp(max=1)
    return ((leaves - enters).relu() * (polygons.conj() * edges).imag).sum(1)


def in_plain_pytorch(a, b):
    """For the pairs whose circles meet. It is right unless two edges are parallel."""
    rows, columns = torch.from_numpy(a), torch.from_numpy(b)
    reach = rows[:, None, 3:5].norm(dim=2) + columns[:, 3:5].norm(dim=1)
    i, j = (torch.cdist(rows[:, :2], columns[:, :2]) < reach / 2 + 0.1).nonzero().T
    p, q = corners(a)[i], corners(b)[j]
    areas = (swept_within(p, q) + swept_within(q, p)).float() / 2
    return [torch.zeros(len(a), len(b)).index_put_((i, j), areas)]


def benchmark():
    from tests.benchmarks import workloads
    from tests.benchmarks.harness import Row, lowered, ours

    a, b = workloads.proposals(500), workloads.proposals(500)
    call = "BoxesOverlapBev", {"boxes_a": a, "boxes_b": b}, {"format_flag": 3}
    name = "Overlaps of 500 by 500 boxes"
    yield Row(name, ours(*call), {"shapely": lambda: in_shapely(a, b)}, 20, assert_same)
    peers = {"lowered": lowered(*call, threads=0), "PyTorch": lambda: in_plain_pytorch(a, b)}
    yield Row(name, ours(*call), peers, 3, assert_same)
