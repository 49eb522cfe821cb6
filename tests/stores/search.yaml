data:
  duration: 0.05 yr
  cadence: 800 s
  injections:
    - {mass_1: 9e6, mass_2: 6e6, luminosity_distance: 60 Gpc, coalescence_time: 0.045 yr,
       ecliptic_longitude: 2.58, ecliptic_latitude: 0.89, inclination: 0.93, psi: 1.4, phase: 0.3}
sources:
  mbhb:
    count: 1
    prior: {total_mass: [1e7, 3e7], mass_ratio: [0.2, 1], coalescence_time: [0.04 yr, 0.05 yr]}
search: {chains: 1}
