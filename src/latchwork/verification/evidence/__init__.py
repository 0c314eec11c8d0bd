"""Find out what a green check shows about a change."""
