"""Plan mode, the owner's approval, and the review of a plan."""
