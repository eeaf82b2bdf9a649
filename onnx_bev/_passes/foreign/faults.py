"""How a converted pooling node reports fed values that have no right result.

A graph cannot raise an error. So a fault becomes one more point, whose rank is a negative code that
BEVPoolV3 refuses. The node's doc string says what the codes mean, which lets the session word the
error for a saved file too.

A code counts down from -2^30: by 1 for each kind of fault, and by 8 for each position. Say that a
node's second test (kind 1) is "pillar # is off the grid", and that pillar 5 fails it.

1. The graph computes the rank -2^30 - 1 - 8 * 5 = -1073741865.
2. BEVPoolV3 refuses it: "input 'ranks_bev' has -1073741865 at [0], outside the ... cells".
3. `explain` finds that this is 41 below -2^30, and divmod(41, 8) is position 5 and kind 1. It reads
   that kind's line of the doc string, and says "pillar 5 is off the grid".

Saved files hold these codes and lines, so their form must not change.
"""

from __future__ import annotations

import re

from onnx_bev._tracing import Term, Trace

NOTE = "Converted from "
"""How the doc string of a converted node starts."""

_FIRST_CODE = -(2**30)
_MOST_KINDS = 8


class Faults:
    """The tests of one node's inputs. Of several faults, the one added first is reported."""

    def __init__(self, g: Trace) -> None:
        self._g = g
        self._codes: list[Term] = []
        self.note = ""
        """The lines to add to the doc string."""

    def add(self, flags: Term, message: str, numbers: Term | None = None) -> None:
        """Fail if a flag is set. A `#` in `message` stands for its position, or its number."""
        kind = len(self._codes)
        position = self._g.where_true(flags).cut(0, 1)  # empty if no flag is set, as is its code
        if numbers is not None:
            position = numbers.take(position)
        self._codes.append((_FIRST_CODE - kind) - position * _MOST_KINDS)
        self.note += f"\nRank {_FIRST_CODE - kind} - {_MOST_KINDS} * # means: {message}"

    def marked(self, positions: Term, cells: Term) -> tuple[Term, Term]:
        """The points' positions and cells, with one more point in front if there is a fault."""
        code = self._g.vector(*self._codes).cut(0, 1)
        return self._g.vector(code * 0, positions), self._g.vector(code, cells)


def explain(message: str, doc_string: str) -> str:
    """Reword an operator's error about a node that has this doc string."""
    if not doc_string.startswith(NOTE):
        return message
    origin, *meanings = doc_string.split("\n")
    refusal = re.search(r"input 'ranks_bev' has (-\d+) at .*", message)
    if refusal and int(refusal[1]) <= _FIRST_CODE:
        position, kind = divmod(_FIRST_CODE - int(refusal[1]), _MOST_KINDS)
        if kind < len(meanings):
            meaning = meanings[kind].partition("means: ")[2].replace("#", str(position), 1)
            message = message[: refusal.start()] + meaning
    return f"{message}. {origin}"
