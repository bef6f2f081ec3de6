"""The algorithms that fit a mixture."""
