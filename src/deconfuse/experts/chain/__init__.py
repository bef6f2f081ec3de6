"""Membership along time: a hidden Markov chain over the domains, and noise that is correlated in time."""
