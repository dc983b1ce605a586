"""The shipped example configs."""
