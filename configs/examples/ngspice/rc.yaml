# The cutoff frequency of an RC filter, by ngspice.
# Since fc = 1 / (2 pi R C), its mean is 1617.33 Hz and its standard deviation 206.55 Hz.

inputs:
  R: {distribution: lognormal, mean: 1000, std: 50}
  C: {distribution: uniform, low: 8e-8, high: 1.2e-7}
solver:
  command: ngspice -b rc.cir  # runs in a new directory
  templates: [rc.cir]         # {{ R }} and {{ C }} are filled in
  timeout: 60
outputs:
  fc: {file: stdout, regex: '^fc\s*=\s*(\S+)'}
sampling:
  max_runs: 30
