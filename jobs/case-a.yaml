# Cornish & Porter, Table 1, case A: a distant binary that merges in the data.
seed: 1
detector: lisa-2007
noise: lisa-2007
data:
  duration: 0.5 yr
  cadence: 400 s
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
sources:
  mbhb:
    waveform: pn2
    count: [0, 3]
    prior:
      total_mass: [5e6, 5e7]
      mass_ratio: [0.2, 1]
      coalescence_time: [0.25 yr, 0.75 yr]
