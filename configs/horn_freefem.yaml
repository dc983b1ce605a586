# The horn of horn.yaml, solved by FreeFEM++ on the same mesh.
#
#   uqrun fit horn_freefem.yaml

inputs:
  xi: {distribution: uniform, low: 0, high: 1, count: 4}  # the weights of four patterns in the medium

solver:
  command: FreeFem++-nw -v 0 -ne horn_freefem.edp
  templates: [horn_freefem.edp]
  links: [../solvers/horn.msh]
  timeout: 600

outputs:
  p: {file: p.txt, size: 3942}  # the modulus of the pressure at each node

sampling:
  max_runs: 32
