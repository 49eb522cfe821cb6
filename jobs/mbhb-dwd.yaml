# Wickham, Stroeer & Vecchio, Table 1: a loud chirp over a white-dwarf binary, in white noise of
# unknown level. Their angles of L are given here as the inclination and psi that they imply.
seed: 1
detector: michelson
noise: white
data:
  duration: 1e6 s
  cadence: 100 s
  injections:
    - chirp_mass: 1.9344e6
      coalescence_time: 1.00001e6
      amplitude: 7.05
      ecliptic_longitude: 0.89
      ecliptic_latitude: 0.6507963267949   # pi/2 - 0.92
      inclination: 1.2843879525192
      psi: 0.4317513036789
      phase: 1.4
    - kind: dwd
      frequency: 0.5 mHz
      amplitude: 0.8
      ecliptic_longitude: 4.56
      ecliptic_latitude: -0.7292036732051  # pi/2 - 2.30
      inclination: 2.7935606278604
      psi: 2.2261889548428
      phase: 3.0
sources:
  mbhb:
    waveform: newtonian
    count: [0, 2]
    prior:
      chirp_mass: [1e6, 4e6]
      coalescence_time: [0.9e6, 1.1e6]
      amplitude: [0, 50]
  dwd:
    count: [0, 5]
    prior:
      frequency: [0.1 mHz, 4 mHz]
      amplitude: [0, 5]
sample:
  effective_samples: 1000
