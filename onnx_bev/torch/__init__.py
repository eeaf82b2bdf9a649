"""The operators in PyTorch, with their upstream packages' signatures; see docs/exporting.md.

Kernels run on the CPU in float32. Tensors on another device are copied there, and results come back
on that device. `export` writes one onnx_bev node for each call, and so does `torch.onnx.export`.
"""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ImportError("onnx_bev.torch needs PyTorch: install onnx-bev with its [torch] extra")

from onnx_bev.torch import _functions, _projects, spconv
from onnx_bev.torch._adapt.importing import stand_in
from onnx_bev.torch._binding.nodes import translation_table
from onnx_bev.torch._detectors.exporting import export_detector
from onnx_bev.torch._detectors.loading import load_detector
from onnx_bev.torch._functions.attention import *  # noqa: F403
from onnx_bev.torch._functions.boxes import *  # noqa: F403
from onnx_bev.torch._functions.cameras import *  # noqa: F403
from onnx_bev.torch._functions.inside import *  # noqa: F403
from onnx_bev.torch._functions.neighbours import *  # noqa: F403
from onnx_bev.torch._functions.nms import *  # noqa: F403
from onnx_bev.torch._functions.overlaps import *  # noqa: F403
from onnx_bev.torch._functions.points import *  # noqa: F403
from onnx_bev.torch._functions.pooling import *  # noqa: F403
from onnx_bev.torch._functions.scatter import *  # noqa: F403
from onnx_bev.torch._functions.select import *  # noqa: F403
from onnx_bev.torch._functions.sparse import *  # noqa: F403
from onnx_bev.torch._functions.stacked_sampling import *  # noqa: F403
from onnx_bev.torch._functions.vector_pool import *  # noqa: F403
from onnx_bev.torch._functions.voxel_query import *  # noqa: F403
from onnx_bev.torch._proof.exporting import export

__all__ = ["export", "export_detector", "load_detector", "spconv", "stand_in", "translation_table"]
__all__ += _functions.attention.__all__
__all__ += _functions.boxes.__all__
__all__ += _functions.cameras.__all__
__all__ += _functions.inside.__all__
__all__ += _functions.neighbours.__all__
__all__ += _functions.nms.__all__
__all__ += _functions.overlaps.__all__
__all__ += _functions.points.__all__
__all__ += _functions.pooling.__all__
__all__ += _functions.scatter.__all__
__all__ += _functions.select.__all__
__all__ += _functions.sparse.__all__
__all__ += _functions.voxel_query.__all__
__all__ += _functions.stacked_sampling.__all__
__all__ += _functions.vector_pool.__all__

_projects.register_all()
