"""The user's files and the processes that run on them."""
