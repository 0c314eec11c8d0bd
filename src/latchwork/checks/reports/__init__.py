"""Reading what test runners report: one module a format."""
