"""Fitting linear and smooth experts: EM, with a step of IRLS and of ARD as its M-step."""
