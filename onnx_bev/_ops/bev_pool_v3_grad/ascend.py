from onnx_bev._ops.bev_pool_v3.ascend import describe

__all__ = ["describe"]
