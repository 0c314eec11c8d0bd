"""The commands, the error boundary and the renderers. Nothing else prints."""
