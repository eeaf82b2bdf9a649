from onnx_bev._ops.stack_ball_query.lowering import __doc__, build, check

__all__ = ["__doc__", "build", "check"]
