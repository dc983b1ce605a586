# A test function y(x1, x2) on the unit square.
#
#   uqrun fit bivariate.yaml
#   uqrun stats --moments

inputs:
  x1: {distribution: uniform, low: 0, high: 1}
  x2: {distribution: uniform, low: 0, high: 1}

solver:
  plugin: bivariate
  options:
    function: complicated  # or simple, radial, harmonic, additive
    gradients: false  # true also returns the derivatives, which the method bmars learns from

sampling:
  max_runs: 100
