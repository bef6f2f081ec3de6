"""From files and frames to named columns, their roles, and finite numbers."""
