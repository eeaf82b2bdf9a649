"""A detector that gives a box for each bright pillar."""
