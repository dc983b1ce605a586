# Section 3.1 of Chen and Zabaras (2013), with the method and the settings of that paper.
# It also shows the study at delta = 1e-5 and 1e-7: try --set surrogate.delta=1e-5.

inputs:
  x1: {distribution: uniform, low: -1, high: 1}
  x2: {distribution: uniform, low: -1, high: 1}

solver:
  plugin: kraichnan_orszag

surrogate: {method: alwpr, w_gen: 0.2, w_e: 0.3, gamma: 1e-2, delta: 1e-9}

sampling:
  initial: 50
  batch: 4
  candidates: 1000
  max_runs: 2002  # the paper has no run limit; this one is reached before delta
