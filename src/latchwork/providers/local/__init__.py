"""Run a model on this machine, in a child process."""
