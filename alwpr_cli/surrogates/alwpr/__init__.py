"""Adaptive locally weighted projection regression. Equation numbers are those of Chen and Zabaras (2013)."""
