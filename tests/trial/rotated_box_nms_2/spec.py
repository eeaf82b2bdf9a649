import dataclasses

import onnx_bev
from onnx_bev._opdef import positive
from onnx_bev._ops.rotated_box_nms.spec import ROTATED_BOX_NMS

ROTATED_BOX_NMS_2 = dataclasses.replace(
    ROTATED_BOX_NMS,
    package=__package__,
    attributes=(*ROTATED_BOX_NMS.attributes, positive("most", "Boxes to keep.", default=2**31 - 1)),
    since=onnx_bev.OPSET + 1,
)
