"""File formats: text tables, HDF5, JSON and atomic writes."""
