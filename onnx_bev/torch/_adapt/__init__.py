"""Making an upstream project import, run and trace here. Nothing in it knows a project."""
