"""The API formats, which turn messages into a request body and stream events into a reply. They do no I/O."""
