import numpy as np


def run(x, flags, *, columns):
    rows = np.flatnonzero(flags)
    return x[rows][:, list(columns)], rows
