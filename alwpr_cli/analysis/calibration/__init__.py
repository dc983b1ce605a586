"""Bayesian calibration: the posterior of the inputs, given measurements and a fitted model."""
