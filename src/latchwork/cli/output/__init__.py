"""Turn events and results into text for a terminal or a log."""
