# A blind analysis of a LISA Data Challenge file: hpcmbh run ldc --data FILE.h5
# With no prior on coalescence_time, a merger may be anywhere in the data.
seed: 1
detector: lisa
noise: estimate
sources:
  mbhb:
    waveform: auto
    count: [0, 50]
    prior:
      total_mass: [1e5, 5e7]
      mass_ratio: [0.05, 1]
      chi_1: [-0.99, 0.99]
      chi_2: [-0.99, 0.99]
    widen: [total_mass, mass_ratio, coalescence_time, luminosity_distance]
