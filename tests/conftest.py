"""Keeps the suite's workers from wasting the few cores that they share."""

import gc
import os

# By default PyTorch's idle threads spin, and take the core that another worker needs.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

# PyTorch and numba keep millions of objects alive, which frequent collections walk in vain.
gc.set_threshold(100_000)
