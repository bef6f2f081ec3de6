"""Softmax experts, and their fit by L-BFGS."""
