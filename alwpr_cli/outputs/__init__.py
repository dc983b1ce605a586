"""Solver outputs: their names, shapes and column layout."""
