"""Solvers, and the executors that run them."""
