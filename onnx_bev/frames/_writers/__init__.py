"""Writing results and pictures."""
