"""MMDetection3D."""
