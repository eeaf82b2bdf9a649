from onnx_bev._ops.stack_ball_query.kernel import run

__all__ = ["run"]
