"""A centre's candidates: the points of its frame in a cube or a ball around it, in input order.

The modules have the jobs of their namesakes in an operator's folder.
"""
