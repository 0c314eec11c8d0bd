"""Has a plan reviewed, in phases and rounds, before its owner is asked."""
