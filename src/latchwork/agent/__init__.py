"""The loop, and what steers and stops it."""
