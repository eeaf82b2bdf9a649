"""Rewriting other exporters' nodes. Each family has a module, and `table` lists them all."""
