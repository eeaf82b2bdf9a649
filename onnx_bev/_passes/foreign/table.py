"""Every converter."""

from __future__ import annotations

from onnx_bev._passes.foreign import (
    attention,
    autoware_sparse,
    nvidia_sparse,
    pillars,
    pooling,
    sampling,
)

_FAMILIES = (pooling, pillars, attention, sampling, nvidia_sparse, autoware_sparse)
ALL = tuple(converter for family in _FAMILIES for converter in family.CONVERTERS)


def _domain_and_type(name: str) -> tuple[str, str]:
    domain, _, op_type = name.rpartition("::")
    return domain, op_type


CONVERTERS = {_domain_and_type(name): converter for converter in ALL for name in converter.names}
"""By a node's domain and type."""
