"""The benchmark harness: test problems, peer libraries, scoring and table output."""
