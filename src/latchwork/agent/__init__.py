"""The agent's loop, and what steers and limits it."""
