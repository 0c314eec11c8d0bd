"""Each job at a usual size and at ten times that: `python -m benchmarks.scale`."""
