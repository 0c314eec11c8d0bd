"""Settings and the layers that they come from."""
