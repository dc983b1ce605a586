"""A model on a UM-Bridge server as a solver."""
