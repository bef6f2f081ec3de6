"""Trying each column of a table as the target: a quick screen of all, and a search for the promising."""
