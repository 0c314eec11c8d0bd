"""One module a protocol: messages to a request body, and stream events to a reply. No I/O."""
