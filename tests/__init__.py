"""Neither runtime may send usage statistics from the tests or the benchmarks."""

import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None
