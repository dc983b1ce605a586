# The lightest cantilevered tube that is strong and stiff enough, by CalculiX, in N, mm and kg.
# After the fit: uqrun stats --optimum

inputs:
  radius: {design: {low: 15, high: 30}, unit: mm}
  wall: {design: {values: [1.5, 2, 2.5, 3, 4]}, unit: mm}
  # The manufacturing scatter of the wall. tube.inp has {{ wall + scatter }}.
  scatter: {distribution: normal, mean: 0, std: 0.08, unit: mm}
  load: {distribution: lognormal, mean: 1000, std: 150, unit: N}
  strength: {distribution: lognormal, mean: 390, std: 25, unit: MPa}
solver:
  command: ccx -i tube
  templates: [tube.inp]
  timeout: 60
outputs:
  mass: {file: tube.dat, regex: 'total mass for.*\s+(\S+)', unit: kg}
  deflection: {file: tube.dat, regex: '^\s+9\s+\S+\s+(\S+)', unit: mm}
  # The axial stress at the integration point that is nearest to the clamp, on the side in tension.
  stress: {file: tube.dat, regex: '^\s+1\s+5\s+(\S+)', unit: MPa}
optimize:
  minimize: mean(mass)
  subject_to:
    - P(stress > strength) < 1e-4
    - quantile(deflection, 0.95) < 15
sampling:
  max_runs: 50
