from onnx_bev._ops.stack_ball_query.reference import run

__all__ = ["run"]
