"""Assemble and run a turn. This is the only package that knows every part."""
