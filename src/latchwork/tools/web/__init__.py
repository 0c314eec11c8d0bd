"""Fetch web pages for the model."""
