# A cantilever with a random modulus and a measured load, by CalculiX. Units are N and mm.
# The loads in loads.csv are synthetic. Their number, 30, widens every interval.
# Try: uqrun stats --moments --sobol --exceed 'u > 40'

inputs:
  E:
    distribution: lognormal
    mean: 210000
    std: 21000
    unit: MPa
    # The solver gets one value for each row of elements.csv.
    field: {points: elements.csv, covariance: matern52, length: 500}
  P:
    distribution: gumbel
    fit: {file: loads.csv, column: P}
    unit: N
solver:
  command: ccx -i beam
  templates: [beam.inp]
  timeout: 60
outputs:
  # The second number after the tip's node, 21, in the table of displacements.
  u: {file: beam.dat, regex: '^\s+21\s+\S+\s+(\S+)', unit: mm}
sampling:
  max_runs: 40
