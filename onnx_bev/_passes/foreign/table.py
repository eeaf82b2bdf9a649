"""Every converter."""

from __future__ import annotations

from onnx_bev._passes.foreign import (
    attention,
    autoware_indexing,
    autoware_sparse,
    normalizing,
    nvidia_sparse,
    pillars,
    pooling,
    sampling,
)

_FAMILIES = (
    pooling,
    pillars,
    attention,
    sampling,
    normalizing,
    nvidia_sparse,
    autoware_sparse,
    autoware_indexing,
)
ALL = tuple(converter for family in _FAMILIES for converter in family.CONVERTERS)


def _domain_and_type(name: str) -> tuple[str, str]:
    domain, _, op_type = name.rpartition("::")
    return domain, op_type


CONVERTERS = {_domain_and_type(name): converter for converter in ALL for name in converter.names}
"""By a node's domain and type."""
