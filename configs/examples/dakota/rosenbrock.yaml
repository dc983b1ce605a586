# The Rosenbrock function with its gradient, through a Dakota analysis driver. Its mean is 455.667.

inputs:
  x1: {distribution: uniform, low: -2, high: 2}
  x2: {distribution: uniform, low: -2, high: 2}
solver:
  command: python3 driver.py  # what Dakota calls analysis_drivers; the two file names are added
  protocol: dakota
  files: [driver.py]
  gradients: true  # Dakota's analytic_gradients
outputs: [f]  # the responses, in order
sampling:
  max_runs: 30
