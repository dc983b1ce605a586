# Calibration of a CalculiX cantilever to measured deflections. Its units are N and mm.
# The measurements are synthetic: the solver's results for E = 68500 and fixity = 0.55, plus noise.
# After 'uqrun fit cantilever.yaml', try: uqrun stats --posterior --exceed 'w[3]>30'

inputs:
  E: {distribution: normal, mean: 71000, std: 4000, unit: MPa}
  # The stiffness of the bolted joint, relative to solid metal.
  fixity: {distribution: uniform, low: 0.2, high: 1}
  # The load in service. In the tests it was known, so it is a column of the measurements.
  F: {distribution: uniform, low: 40, high: 150, unit: N}
solver:
  command: ccx -i cantilever
  templates: [cantilever.inp]
  timeout: 60
outputs:
  # The deflections at 250, 500, 750 and 1000 mm: the last column of the table of displacements.
  w: {file: cantilever.dat, column: 4, unit: mm}
calibrate:
  measurements: synthetic_deflections.csv
  noise: {w: 0.03}
sampling:
  max_runs: 40
  tolerance: 0.1
