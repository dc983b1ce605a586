"""The default method, `alwpr-gp`: a tree of local Gaussian processes. See docs/methods/alwpr-gp.md."""
