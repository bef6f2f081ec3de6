"""The search for the domains and their number."""
