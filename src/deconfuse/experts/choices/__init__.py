"""Experts that score the options of a choice: conditional logit, with Gaussian random coefficients."""
