# The Ishigami function, as a Python solver. Its mean is 3.5 and its variance 13.8446.
#
#   uqrun check config.yaml     one run, to see that the solver works
#   uqrun fit config.yaml       the runs and the surrogate, saved in config.h5
#   uqrun stats --moments       the mean and the variance

inputs:
  # Others: normal, lognormal, loguniform, beta, gamma, triangular, weibull, empirical, constant, ...
  x1: {distribution: uniform, low: -3.14159265359, high: 3.14159265359}
  x2: {distribution: uniform, low: -3.14159265359, high: 3.14159265359}
  x3: {distribution: uniform, low: -3.14159265359, high: 3.14159265359}

solver:
  python: "model.py:ishigami"  # called with one keyword argument per input
  timeout: 60                  # seconds; a slower run counts as failed

sampling:
  max_runs: 100      # raise it and fit again to extend the study
  # tolerance: 1e-2  # stop early, once RMS error / output std is below this

execution:
  workers: 1  # concurrent runs
