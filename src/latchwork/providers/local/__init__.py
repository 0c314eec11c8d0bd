"""A model that runs on this machine, in an engine process of our own."""
