"""Which tool calls may run: the user's rules, and the refusals that hold without any."""
