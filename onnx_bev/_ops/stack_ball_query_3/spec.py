from __future__ import annotations

import dataclasses

from onnx_bev._opdef import FLOAT, Attribute
from onnx_bev._ops.stack_ball_query.spec import STACK_BALL_QUERY

_MIN_RADIUS = Attribute(
    "min_radius",
    FLOAT,
    "Points nearer than this are left out, unless they are at the centre itself.",
    low=0,
    required=False,
    default=0.0,
)

STACK_BALL_QUERY_3 = dataclasses.replace(
    STACK_BALL_QUERY,
    package=__package__,
    doc=f"""{STACK_BALL_QUERY.doc}

With `min_radius`, the squared distance of a hit must also be 0 or at least
`min_radius*min_radius`. Opsets 1 and 2 have this operator without that attribute.""",
    attributes=(*STACK_BALL_QUERY.attributes, _MIN_RADIUS),
    upstream=f"""{STACK_BALL_QUERY.upstream} `min_radius` is ours, after MMCV's batched
`ball_query`.""",
    since=3,
)
