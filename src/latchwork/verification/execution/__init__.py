"""Run a test command, and read what it showed."""
