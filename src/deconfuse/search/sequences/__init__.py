"""The search for domains that persist in time."""
