"""The operators in PyTorch, with their upstream packages' signatures; see docs/exporting.md.

Kernels run on the CPU in float32. Tensors on another device are copied there, and results come back
on that device. `export` writes one onnx_bev node for each call, and so does `torch.onnx.export`.
"""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ImportError("onnx_bev.torch needs PyTorch: install onnx-bev with its [torch] extra")

from onnx_bev.torch import (
    _attention,
    _boxes,
    _cameras,
    _inside,
    _neighbours,
    _nms,
    _overlaps,
    _points,
    _pooling,
    _scatter,
    _select,
    _sparse,
    _stacked_sampling,
    _vector_pool,
    _voxel_query,
    spconv,
)
from onnx_bev.torch._attention import *  # noqa: F403
from onnx_bev.torch._boxes import *  # noqa: F403
from onnx_bev.torch._cameras import *  # noqa: F403
from onnx_bev.torch._detectors.loading import load_detector
from onnx_bev.torch._inside import *  # noqa: F403
from onnx_bev.torch._neighbours import *  # noqa: F403
from onnx_bev.torch._nms import *  # noqa: F403
from onnx_bev.torch._nodes import translation_table
from onnx_bev.torch._overlaps import *  # noqa: F403
from onnx_bev.torch._points import *  # noqa: F403
from onnx_bev.torch._pooling import *  # noqa: F403
from onnx_bev.torch._proof.exporting import export
from onnx_bev.torch._scatter import *  # noqa: F403
from onnx_bev.torch._select import *  # noqa: F403
from onnx_bev.torch._sparse import *  # noqa: F403
from onnx_bev.torch._stacked_sampling import *  # noqa: F403
from onnx_bev.torch._standing_in.importing import stand_in
from onnx_bev.torch._vector_pool import *  # noqa: F403
from onnx_bev.torch._voxel_query import *  # noqa: F403

__all__ = ["export", "load_detector", "spconv", "stand_in", "translation_table"]
__all__ += _attention.__all__
__all__ += _boxes.__all__
__all__ += _cameras.__all__
__all__ += _inside.__all__
__all__ += _neighbours.__all__
__all__ += _nms.__all__
__all__ += _overlaps.__all__
__all__ += _points.__all__
__all__ += _pooling.__all__
__all__ += _scatter.__all__
__all__ += _select.__all__
__all__ += _sparse.__all__
__all__ += _voxel_query.__all__
__all__ += _stacked_sampling.__all__
__all__ += _vector_pool.__all__
