"""The first step of every tool: finding our nodes, and those that nothing can run."""
