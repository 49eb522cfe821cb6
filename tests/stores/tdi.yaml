detector: lisa
tdi_generation: 1
noise: sangria
sources:
  mbhb: {count: 1, prior: {total_mass: [1e7, 3e7], mass_ratio: [0.2, 1]}}
search: {chains: 1}
