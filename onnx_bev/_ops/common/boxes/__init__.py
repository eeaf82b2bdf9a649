"""The area that two rotated boxes share: for kernels, for lowerings and for references.

A box is x, y, z, dx, dy, dz and yaw.
"""

NEGLIGIBLE = 1e-12
"""An intersection below this share of the smaller box is rounding noise: the boxes only touch."""
