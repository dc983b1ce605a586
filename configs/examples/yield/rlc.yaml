# The yield of an RLC filter's step response with catalogue parts, by ngspice.
# After the fit, run: uqrun stats --yield. Sampling the closed-form response gives a yield of 0.81.

inputs:
  R: {distribution: choice, values: [22, 27, 33], weights: [1, 2, 1], unit: ohm}  # E12 values in stock
  L: {distribution: normal, mean: 1e-3, std: 3e-5, unit: H}
  C: {distribution: uniform, low: 0.9e-6, high: 1.1e-6, unit: F}                  # 1 uF, 10% tolerance
solver:
  command: ngspice -b rlc.cir
  templates: [rlc.cir]
  timeout: 60
outputs:
  t: {file: step.txt, column: time, unit: s}  # ngspice chooses other steps in each run
  v: {file: step.txt, column: v(out), over: t, unit: V}
derived:
  peak: max(v)
  rise_time: first_crossing(v, 0.9)
specs:
  overshoot: peak < 1.32
  speed: rise_time < 69e-6
sampling:
  max_runs: 30
