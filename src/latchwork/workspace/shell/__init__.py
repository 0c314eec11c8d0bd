"""Run and parse shell commands."""
