"""What the numbers of MMDetection3D's boxes mean, for a file's metadata."""

from onnx_bev._detector_info import CAMERA_BOXES, OLD_BOXES, PLAIN_BOXES

IN_WORDS = {
    PLAIN_BOXES: (
        "x and y are the box's middle, and z its bottom; "
        "the yaw turns dx from x towards y, in radians"
    ),
    OLD_BOXES: (
        "x and y are the box's middle, and z its bottom; dy is its length; "
        "the yaw turns its heading from -y towards -x, in radians"
    ),
    CAMERA_BOXES: (
        "x points right, y down and z forward; x and z are the box's middle, and y its bottom; "
        "dx is its length and dy its height; the yaw turns dx from x towards -z, in radians"
    ),
}
