# The stretch of a steel bar under tension, by CalculiX, in N and mm.
# Since u = F L / (E A), its mean is 0.477381 mm and its standard deviation 0.053426 mm.

inputs:
  E: {distribution: lognormal, mean: 210000, std: 10500}
  F: {distribution: normal, mean: 10000, std: 1000}
solver:
  command: ccx -i bar
  templates: [bar.inp]
  timeout: 60
outputs:
  # The first number after node 5, in the table of displacements.
  u: {file: bar.dat, regex: '^\s+5\s+(\S+)'}
sampling:
  max_runs: 20
