"""Confines what commands and file tools can reach."""
