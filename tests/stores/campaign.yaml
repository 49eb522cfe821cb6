detector: michelson
noise: white
data: {duration: 1e5, cadence: 100, draw: 2, snr: 20}
sources:
  mbhb: {count: 0}
  dwd: {count: 1, prior: {frequency: [1.8 mHz, 2.2 mHz]}}
search: {chains: 1}
sample: {ladders: 2, rungs: 1, effective_samples: 10, r_hat: 1.5}
