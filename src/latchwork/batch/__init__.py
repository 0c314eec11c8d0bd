"""One job over many repositories, under one budget."""
