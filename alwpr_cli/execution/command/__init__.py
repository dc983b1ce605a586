"""Solvers that are shell commands."""
