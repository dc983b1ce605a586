# Section 3.3 of Chen and Zabaras (2013), with the method and the settings of that paper.

inputs:
  omega: {distribution: beta, alpha: 2, beta: 5, count: 40}

solver:
  plugin: elliptic
  options: {terms: 40, correlation_length: 0.6}

surrogate: {method: alwpr, w_gen: 0.2, w_e: 0.3, gamma: 1e-2, delta: 1e-7}

sampling:
  initial: 1000
  batch: 100
  candidates: 1000
  max_runs: 2000  # the paper has no run limit; this one is reached before delta
