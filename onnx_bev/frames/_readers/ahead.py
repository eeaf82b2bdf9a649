"""Reading the next frame while the caller works on this one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from onnx_bev._errors import Error

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def one_ahead(
    items: Iterable[_Item], work: Callable[[_Item], _Result]
) -> Iterator[tuple[_Item, _Result | Error | MemoryError]]:
    """Each item, with the result of the work on it or else its error.

    Another thread takes the next item and works on it while the caller has this one.
    """

    def outcome(item: _Item) -> _Result | Error | MemoryError:
        try:
            return work(item)
        except (Error, MemoryError) as error:
            return error

    done = ((item, outcome(item)) for item in items)
    thread = ThreadPoolExecutor(1, "onnx_bev reader")
    try:
        upcoming = thread.submit(next, done, None)
        while current := upcoming.result():
            upcoming = thread.submit(next, done, None)
            yield current
    finally:
        thread.shutdown(wait=False)  # a caller who stops early need not wait for the next item
