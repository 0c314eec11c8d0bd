"""Wires the settings into one turn. This is the only package that knows every part."""
