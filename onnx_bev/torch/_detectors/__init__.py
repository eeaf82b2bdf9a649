"""A detector, from its config and checkpoint to a proved file. Nothing in it knows a project."""
