"""Camera networks on MMDetection3D up to 1.0 and MMCV 1.x: BEVDet, FlashOCC and BEVFormer."""
