inputs:
  a: {distribution: normal, mean: 1, std: 0.5}
  x: {distribution: uniform, low: 0, high: 2}
solver: {python: "model.py:f"}
calibrate: {measurements: synthetic.csv, noise: {y: 0.05}}
sampling: {max_runs: 20, initial: 12, batch: 8}
