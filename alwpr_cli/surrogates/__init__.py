"""Surrogates. They see standard coordinates and rows of outputs, and never a solver or a file."""
