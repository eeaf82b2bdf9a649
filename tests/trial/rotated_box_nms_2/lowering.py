from onnx_bev._ops.rotated_box_nms import lowering


def build(*inputs, most, **attrs):
    return [lowering.build(*inputs, **attrs)[0].cut(0, most)]
