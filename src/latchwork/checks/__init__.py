"""Finding the check, reading test runs, and judging the work."""
