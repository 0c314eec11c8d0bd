"""Tell whether the check is green only because the tests were changed."""
