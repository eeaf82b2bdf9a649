"""Turning a sweep, as it is stored, into the points that a model takes, and checking them."""
