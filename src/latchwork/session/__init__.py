"""The journal, and the state that is derived from it."""
