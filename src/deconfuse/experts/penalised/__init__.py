"""Linear and smooth experts."""
