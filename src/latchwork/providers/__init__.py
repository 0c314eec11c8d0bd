"""Send requests to models, over HTTP or to the embedded engine."""
