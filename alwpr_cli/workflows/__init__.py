"""The adaptive loop, and the other jobs that call the solver."""
