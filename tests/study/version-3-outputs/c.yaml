inputs:
  layers: {distribution: integer, low: 1, high: 4}
  metal: {distribution: choice, values: [tin, lead, zinc], weights: [1, 1, 2]}
  load: {distribution: gumbel, fit: {file: loads.csv, column: P}, unit: kN}
  k: {distribution: lognormal, mean: 2, std: 0.3, field: {points: nodes.csv, covariance: gaussian, length: 1}}
solver: {python: "model.py:f"}
outputs:
  t: {}
  v: {over: t, unit: V}
  overload: {valid_range: [0, 100]}
derived:
  peak: max(v)
specs:
  overshoot: peak < 12
sampling: {max_runs: 24, initial: 16, batch: 4, exceed: []}
