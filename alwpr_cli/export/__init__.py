"""Runs, predictions and statistics as CSV, JSON or HDF5 files."""
