"""Thin wrappers of the compiled extension, which is not built."""

from tinydet import _cuda


def nms(boxes, scores, threshold):
    kept = scores.new_zeros(len(boxes)).long().cuda()
    return kept[: _cuda.nms(boxes, scores, threshold, kept)]
