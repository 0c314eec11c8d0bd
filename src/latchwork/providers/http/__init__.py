"""Reach a model over HTTP."""
