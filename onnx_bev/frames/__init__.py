"""Sensor data and detections: reading, checking, writing and drawing them. It needs no PyTorch."""
