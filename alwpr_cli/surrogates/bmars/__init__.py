"""Gradient-enhanced Bayesian multivariate adaptive regression splines."""
