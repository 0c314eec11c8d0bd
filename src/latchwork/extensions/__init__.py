"""What users plug in. None of it is imported by a run that does not use it."""
