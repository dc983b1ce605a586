# Particles cross three absorbing layers. The output is the current that leaves the last one.
#
#   uqrun fit shielding.yaml
#   uqrun stats --sobol --exceed 'current>5'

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
    gradients: false  # true also returns the derivatives, which the method bmars learns from

sampling:
  max_runs: 112
