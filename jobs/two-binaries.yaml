# Cornish & Porter, section 7: cases A and B in one year of data, with the union of their priors.
seed: 1
detector: lisa-2007
noise: lisa-2007
data:
  duration: 1 yr
  cadence: 120 s
  injections:
    - mass_1: 5.5e6            # 5e5 and 3e5 in the rest frame, at redshift 10
      mass_2: 3.3e6
      luminosity_distance: 106276.63331372072
      coalescence_time: 0.458333 yr
      ecliptic_longitude: 2.5791
      ecliptic_latitude: 0.8865963267949   # pi/2 - 0.6842
      inclination: 0.9273
      psi: 1.4392
      phase: 0.3291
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
      total_mass: [1e6, 5e7]
      mass_ratio: [0.0666666667, 1]
      coalescence_time: [0.25 yr, 1.25 yr]
