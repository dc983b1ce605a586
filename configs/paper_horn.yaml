# Section 3.2 of Chen and Zabaras (2013), with the method and the settings of that paper.
# Each node of the mesh has separate receptive fields. --set surrogate.basis=reduced is far cheaper.

inputs:
  xi: {distribution: uniform, low: 0, high: 1, count: 4}

solver:
  plugin: horn

surrogate:
  method: alwpr
  w_gen: 0.2
  w_e: 0.3
  gamma: 1e-2
  delta: 1e-9
  max_fields: 250  # allows one receptive field per run; raise it with max_runs

sampling:
  initial: 100
  batch: 5
  candidates: 1000
  max_runs: 300  # the paper has no run limit; this one is reached before delta
