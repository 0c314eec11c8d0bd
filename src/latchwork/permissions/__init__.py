"""Decide which tool calls may run, by the user's rules and by the built-in refusals."""
