# The licence is K3Y-0451-ALPHA.
inputs:
  x: {distribution: uniform, low: 0, high: 1}
  θ: {distribution: uniform, low: 0, high: 1}
solver:
  command: sh solver.sh {{ x }} {{ θ }}
  files: solver.sh
  keep: failed
  retries: 1
  environment: {LICENCE: K3Y-0451-ALPHA}
outputs:
  τ_max: {file: stdout, index: 0}
  Δp: {file: stdout}
data: earlier.csv
surrogate: {method: alwpr-gp}
sampling: {max_runs: 20, initial: 12, batch: 3, exceed: "τ_max > 1.2"}
