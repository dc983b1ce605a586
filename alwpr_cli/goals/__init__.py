"""Sampling goals: what the next runs are for, and when there are enough of them."""
