# Cornish & Porter, Table 1, case B: a binary that merges two weeks after the data end.
# As in the paper, its mass ratio lies on the edge of the prior.
seed: 1
detector: lisa-2007
noise: lisa-2007
data:
  duration: 1 yr
  cadence: 120 s
  injections:
    - mass_1: 2.5e6            # 1e6 and 2e5 in the rest frame, at redshift 1.5
      mass_2: 5e5
      luminosity_distance: 11009.13242577717
      coalescence_time: 1.04 yr
      ecliptic_longitude: 4.1226
      ecliptic_latitude: -0.0690036732051  # pi/2 - 1.6398
      inclination: 0.7647
      psi: 1.373
      phase: 0.9849
sources:
  mbhb:
    waveform: pn2
    count: [0, 3]
    prior:
      total_mass: [1e6, 1e7]
      mass_ratio: [0.0666666667, 0.2]
      coalescence_time: [0.75 yr, 1.25 yr]
