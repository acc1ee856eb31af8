"""Tests against other runtimes. They need the `peers` extra, and download models once."""

import os

# ONNX Runtime reports usage over the network unless this is set before it loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
