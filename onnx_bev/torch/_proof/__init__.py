"""Proving a file against PyTorch before it is written, and `export`, which does both."""
