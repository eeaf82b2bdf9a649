from onnx_bev._ops.rotated_box_nms import kernel


def run(*inputs, most, **attrs):
    return (kernel.run(*inputs, **attrs)[0][:most],)
