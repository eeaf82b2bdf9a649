import numpy as np


def run(x, flags, *, columns, scales, take):
    rows = np.flatnonzero((flags != 0) == (take == "set"))
    return x[rows][:, list(columns)] * scales, rows
