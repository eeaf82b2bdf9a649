import numpy as np


def run(ctx, x, flags, *, columns):
    (rows,) = flags.nonzero()
    y = ctx.buffer("y", (len(rows), len(columns)))
    np.take(x[rows], columns, axis=1, out=y)
    return y, np.ascontiguousarray(rows)
