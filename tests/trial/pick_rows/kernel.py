import numpy as np


def run(ctx, x, flags, *, columns, scales, take):
    (rows,) = (flags if take == "set" else flags == 0).nonzero()
    y = ctx.buffer("y", (len(rows), len(columns)))
    np.multiply(x[rows].take(columns, axis=1), np.float32(scales), out=y)
    return y, np.ascontiguousarray(rows)
