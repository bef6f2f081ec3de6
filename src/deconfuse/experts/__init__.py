"""The models of single domains."""
