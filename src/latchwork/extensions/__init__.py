"""MCP servers, hooks and skills. A run imports only those that it uses."""
