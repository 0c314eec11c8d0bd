"""The ways in which a model is asked for edits."""
