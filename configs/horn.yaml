# Sound leaves a horn through a medium with a random refractive index.
# The output p is the modulus of the pressure at each node of a finite-element mesh.
#
#   uqrun fit horn.yaml
#   uqrun report -o horn.html

inputs:
  xi: {distribution: uniform, low: 0, high: 1, count: 4}  # the weights of four patterns in the medium

solver:
  plugin: horn
  options:
    parts: false  # true returns p_real and p_imag instead of p

sampling:
  max_runs: 32
