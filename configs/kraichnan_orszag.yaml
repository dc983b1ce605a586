# The Kraichnan-Orszag system: three coupled modes whose late history changes sharply across x1 = 0.
# The outputs y1, y2 and y3 are time series, at t = 0.1, 0.2, .., 10.
#
#   uqrun fit kraichnan_orszag.yaml
#   uqrun stats --moments

inputs:  # the initial condition is y(0) = (1, 0.1 x1, x2)
  x1: {distribution: uniform, low: -1, high: 1}
  x2: {distribution: uniform, low: -1, high: 1}

solver:
  plugin: kraichnan_orszag

sampling:
  max_runs: 400  # raise it and fit again to extend the study
