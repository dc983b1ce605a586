"""Design optimisation on the surrogate. docs/optimization.md describes the method."""
