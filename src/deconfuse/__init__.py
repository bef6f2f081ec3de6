"""Find the hidden functions in mixed data."""
