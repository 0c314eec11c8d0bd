"""Fuzzes each parser that we wrote. A target draws its input from `dice` and asserts what must hold."""
