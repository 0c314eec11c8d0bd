"""A one-shot coding agent whose exit code you can trust. These modules are private."""

__version__ = "0.1.0"
