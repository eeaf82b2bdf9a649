from onnx_bev._ops.rotated_box_nms import reference


def run(*inputs, most, **attrs):
    return (reference.run(*inputs, **attrs)[0][:most],)
