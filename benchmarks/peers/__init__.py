"""latchwork beside codex, pi and mini-swe-agent. See benchmarks/README.md."""

from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]


class BenchmarkError(Exception):
    """A figure could not be taken, or would not mean what its label says."""
