"""KITTI's average precision, as the evaluators of OpenPCDet and MMDetection3D compute it."""
