"""Read the results of tests from each runner's output."""
