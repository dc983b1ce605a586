inputs:
  a: {distribution: empirical, file: a.csv}
  w: {distribution: lognormal, mean: 1, std: 0.6, count: 2}
  k: {distribution: constant, value: 2}
correlations: [[w1, w2, 0.3]]
solver: {python: "model.py:f"}
sampling: {max_runs: 20, initial: 12, batch: 4}
