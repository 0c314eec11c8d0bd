"""The `agent` command. It owns the process, and no other package prints."""
