detector: michelson
noise: white
data:
  duration: 1e5
  cadence: 100
  injections:
    - {frequency: 1.9 mHz, amplitude: 1.0, ecliptic_longitude: 1, ecliptic_latitude: 0.5, inclination: 0.7}
    - {frequency: 2.1 mHz, amplitude: 1.5, ecliptic_longitude: 4, ecliptic_latitude: 0.2, inclination: 2.5}
sources:
  mbhb: {count: 0}
  dwd: {count: [0, 2], prior: {frequency: [1.8 mHz, 2.2 mHz]}}
search: {chains: 1}
sample: {ladders: 2, rungs: 1, effective_samples: 10, r_hat: 1.5, max_steps: 500}
