"""Numerical building blocks that depend on no study, solver or surrogate."""
