"""OpenPCDet's and MMDetection3D's detectors, from a config and a checkpoint to a file."""
