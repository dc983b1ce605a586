# Diffusion on the unit square, with a random coefficient of 40 terms, few of which matter.
# The output u is the solution at 21 x 21 nodes.
#
#   uqrun fit elliptic.yaml
#   uqrun stats --moments

inputs:
  omega: {distribution: beta, alpha: 2, beta: 5, count: 40}  # columns omega1 .. omega40

solver:
  plugin: elliptic
  options:
    terms: 40  # must equal omega's count
    correlation_length: 0.6  # with a shorter one, more terms matter

sampling:
  max_runs: 100
