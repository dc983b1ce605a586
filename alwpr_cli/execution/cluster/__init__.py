"""MPI ranks, scheduler jobs and time limits."""
