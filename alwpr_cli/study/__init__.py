"""The study: its state in memory, and its HDF5 checkpoint and journal on disk."""
