"""The tracer raises for Python that it cannot record."""

import pytest

from onnx_bev._tracing import Trace


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda x: x == 0, TypeError, "use `equals`"),
        (lambda x: x != 0, TypeError, "use `equals`"),
        (lambda x: bool(x < 0), TypeError, "no value while tracing"),
        (lambda x: x.trace.Gahter(x, 0), AttributeError, "did you mean 'Gather'"),
        (lambda x: x.trace.op("Gahter", x, 0), AttributeError, "did you mean 'Gather'"),
    ],
)
def test_mistakes_raise(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(Trace("test").term([1]))
