"""Statistics of a fitted surrogate."""
