"""Linear and smooth experts, and their fit by EM."""
