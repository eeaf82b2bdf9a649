"""Write the demo's untrained models here. Their source is onnx_bev/_demo/models.py."""

from pathlib import Path

import onnx

from onnx_bev._demo.models import build

if __name__ == "__main__":
    for name, model in build().items():
        onnx.save(model, Path(__file__).with_name(f"{name}.onnx"))
