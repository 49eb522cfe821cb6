# About the smallest job that has a search, burn-in, sampling and source counts.
detector: michelson
noise: white
data:
  duration: 2e5
  cadence: 100
  injections:
    - frequency: 2 mHz
      amplitude: 1.0
      ecliptic_longitude: 1.0
      ecliptic_latitude: 0.5
      inclination: 0.7
      psi: 0.3
      phase: 1.0
sources:
  mbhb: {count: 0}
  dwd: {count: [0, 2], prior: {frequency: [1.8 mHz, 2.2 mHz]}}
search: {chains: 3}
sample: {ladders: 2, rungs: 3, effective_samples: 100, r_hat: 1.2}
