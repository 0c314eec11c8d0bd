"""Have two reviewers examine a plan, in rounds, before its owner decides."""
