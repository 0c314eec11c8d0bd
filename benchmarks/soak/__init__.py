"""Seeded runs of the whole command, under every kind of fault at once."""
