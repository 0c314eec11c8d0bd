"""Decide whether the work is done."""
