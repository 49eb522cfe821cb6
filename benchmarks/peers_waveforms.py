"""Save the peers' signals at random points of the prior, for waveform_match.py to compare with.

Run it with the interpreter that install_peers.sh sets up:

    PEERS/bin/python benchmarks/peers_waveforms.py signals.npz --draws 1000
"""

import argparse
import functools

import lisabeta.lisa.lisa as lisabeta
import numpy as np
from astropy import units
from ldc.lisa.orbits import Orbits
from ldc.lisa.projection import ProjectedStrain
from ldc.waveform.waveform import HpHc
from lisabeta.lisa.pyresponse import LISAconstProposal

YEAR = 31558149.763545603
CADENCE = 1.0


def angles(rng):
    """Longitude, latitude, inclination, psi and phase."""
    longitude, psi, phase = rng.uniform(0, 2 * np.pi, 3)
    return longitude, np.arcsin(rng.uniform(-1, 1)), np.arccos(rng.uniform(-1, 1)), psi / 2, phase


def black_holes(rng, points, harmonics=False):
    """One draw from the prior of the job `ldc`, from a year before the merger to past its end."""
    mass, ratio = np.exp(rng.uniform(np.log(1e5), np.log(5e7))), rng.uniform(0.05, 1)
    eta, seconds = ratio / (1 + ratio) ** 2, mass * 4.925491e-6
    chi_1, chi_2 = rng.uniform(-0.99, 0.99, 2)
    time, generation, arm = rng.uniform(0, 4 * YEAR), rng.integers(1, 3), rng.uniform(2e9, 3e9)
    position = rng.uniform(0, 2 * np.pi)
    longitude, latitude, inclination, psi, phase = angles(rng)
    lowest = (5 * seconds / (256 * eta * YEAR)) ** (3 / 8) / (np.pi * seconds)
    f = np.geomspace(max(lowest, 1e-5), min(0.3 / seconds, 0.1), points)
    source = {
        "m1": mass / (1 + ratio), "m2": mass * ratio / (1 + ratio), "chi1": chi_1, "chi2": chi_2,
        "Deltat": time, "dist": 1.0, "inc": inclination, "phi": phase, "lambda": longitude,
        "beta": latitude, "psi": psi,
    }  # fmt: skip
    options = {
        "TDI": "TDI2AET" if generation == 2 else "TDIAET",
        "TDIrescaled": False,
        "LISAconst": dict(LISAconstProposal, OrbitL=arm, OrbitPhi0=position),
    }
    if harmonics:  # (4, 4) has twice the frequency at any time
        f = np.geomspace(max(2 * lowest, 1e-5), min(0.7 / seconds, 0.1), points)
        # The default grid's splines would cost a mismatch of 5e-8.
        options |= {"acc": 1e-6, "DeltalnMf_max": 0.002, "minf": 5e-6, "timetomerger_max": 1.2}
        modes = lisabeta.GenerateLISATDIFreqseries_SMBH(
            source, f, approximant="IMRPhenomHM", **options
        )
        channels = [sum(modes[lm][name] for lm in modes["modes"]) for name in ("chan1", "chan2")]
    else:
        signal = lisabeta.GenerateLISATDI_SMBH(source, gridfreq=f, **options)[2, 2]
        carrier = signal["amp"] * np.exp(1j * (signal["phase"] + signal["phaseRdelay"]))
        channels = [carrier * signal["transferL1"], carrier * signal["transferL2"]]
    return {
        "shape": [mass * eta**0.6, eta, chi_1, chi_2, time, 0, 0, longitude, latitude],
        "settings": [0, generation, position, 0, arm],
        "angles": [inclination, psi, phase],
        "points": f,
        "signal": np.conj(channels),
    }


def white_dwarfs(rng, points):
    """One binary through the ldc package's time-domain simulator, at some time in two years."""
    frequency = np.exp(rng.uniform(np.log(3e-4), np.log(2e-2)))
    drift = 1e-16 * (frequency / 3e-3) ** (11 / 3) * rng.uniform(-1, 1)
    position, rotation = rng.uniform(0, 2 * np.pi, 2)
    generation, arm = rng.integers(1, 3), rng.uniform(2e9, 3e9)
    longitude, latitude, inclination, psi, phase = angles(rng)
    wave = HpHc.type("dwd", "GB", "TD_fdot")
    source = {
        "Frequency": frequency, "FrequencyDerivative": drift, "Amplitude": 1.0,
        "EclipticLongitude": longitude, "EclipticLatitude": latitude, "Inclination": inclination,
        "Polarization": psi, "InitialPhase": phase,
    }  # fmt: skip
    wave.set_param(source, units="default")
    orbits = {
        "orbit_type": "analytic",
        "nominal_arm_length": arm * units.m,
        "initial_position": position * units.rad,
        "initial_rotation": rotation * units.rad,
    }
    strain, start = ProjectedStrain(Orbits.type(orbits)), np.round(rng.uniform(0, 2 * YEAR))
    strain.arm_response(start, start + 6000, CADENCE, [wave], tt_order=0)
    t = start + np.linspace(1000, 5000, points)
    michelsons = strain.compute_tdi_x, strain.compute_tdi_y, strain.compute_tdi_z
    x, y, z = (channel(t, tdi2=generation == 2) for channel in michelsons)
    return {
        "shape": [0, 0, 0, 0, 0, frequency, drift, longitude, latitude],
        "settings": [start, generation, position, rotation, arm],
        "angles": [inclination, psi, phase],
        "points": t,
        "signal": [(z - x) / np.sqrt(2), (x - 2 * y + z) / np.sqrt(6)],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out")
    parser.add_argument("--draws", type=int, default=1000, help="a tenth as many white dwarfs")
    parser.add_argument("--points", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng, arrays = np.random.default_rng(args.seed), {}
    for name, draw, count in [
        ("phenomd", black_holes, args.draws),
        ("drifting", white_dwarfs, max(args.draws // 10, 1)),
        ("phenomhm", functools.partial(black_holes, harmonics=True), args.draws),
    ]:
        draws = [draw(rng, args.points) for _ in range(count)]
        arrays |= {f"{name}_{key}": np.array([d[key] for d in draws]) for key in draws[0]}
    np.savez(args.out, **arrays)


if __name__ == "__main__":
    main()
