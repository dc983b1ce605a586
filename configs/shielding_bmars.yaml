# The shielding problem, learned by Bayesian MARS from the current and its seven derivatives.
#
#   uqrun fit shielding_bmars.yaml
#   uqrun stats --moments --sobol

inputs:
  # The shape of the incoming flux
  a: {distribution: uniform, low: 0, high: 1}
  b: {distribution: uniform, low: 0, high: 1}
  c: {distribution: uniform, low: 0, high: 1}
  d: {distribution: uniform, low: 0, high: 1}
  # The cross-sections of the layers, in 1/cm
  sigma1: {distribution: gamma, shape: 5, scale: 0.1}
  sigma2: {distribution: normal, mean: 5, std: 0.25}
  sigma3: {distribution: gamma, shape: 5, scale: 0.1}

solver:
  plugin: shielding
  options:
    gradients: true

surrogate:
  method: bmars

sampling:
  max_runs: 56
