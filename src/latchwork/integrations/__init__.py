"""Adapters that other programs load. Nothing in latchwork imports them."""
