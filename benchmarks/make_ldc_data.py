"""Write a blind data set in the LISA Data Challenge's Sangria layout, using outside packages only.

Run it with the interpreter that install_peers.sh sets up. The answers go to OUT.truth.json.

    make_ldc_data.py month.h5 --days 30 --random 1
    make_ldc_data.py year.h5 --days 365 --catalogue sangria.csv --galaxy 3000

Up to 60 days, black holes go through ldc's time-domain response. Longer spans, and --harmonics, use
lisabeta's frequency-domain response, which matches it to about 1e-7 in mismatch and is far quicker.
Noise is ldc's "sangria" curve, cut from a longer series so that it is not periodic. --galaxy adds
stationary confusion noise and that many bright white-dwarf binaries from a rough population.
The SNRs in the answers count the confusion noise but not those binaries.

A catalogue is a CSV with the columns that `random_black_hole` names. None is shipped.
"""

import argparse
import csv
import json
from pathlib import Path

import ldc.io.hdf5 as ldc_io
import lisabeta.lisa.lisa as lisabeta
import numpy as np
from astropy import units
from fastgb.fastgb import FastGB
from ldc.common.constants.cosmology import ldc_cosmo
from ldc.common.tools import aziPolAngleL2PsiIncl
from ldc.lisa.noise import get_noise_model
from ldc.lisa.orbits import Orbits
from ldc.lisa.projection import ProjectedStrain
from ldc.waveform.waveform import HpHc

DT = 5.0
YEAR = 31558149.763545603
ORBITS = {
    "nominal_arm_length": 2.5e9 * units.m,
    "initial_rotation": 0 * units.rad,
    "initial_position": 0 * units.rad,
    "orbit_type": "analytic",
}
XYZ_TO_AET = np.array([[-1, 0, 1], [1, -2, 1], [1, 1, 1]]) / np.sqrt([[2], [6], [3]])


def random_black_hole(rng, duration):
    uniform = rng.uniform
    mass_1 = 10 ** uniform(5.5, 6.8)
    return {
        "Mass1": mass_1,
        "Mass2": mass_1 / uniform(1, 6),
        "Spin1": uniform(0, 0.95),
        "Spin2": uniform(0, 0.95),
        "PolarAngleOfSpin1": np.arccos(uniform(-1, 1)),
        "PolarAngleOfSpin2": np.arccos(uniform(-1, 1)),
        "EclipticLatitude": np.arcsin(uniform(-1, 1)),
        "EclipticLongitude": uniform(0, 2 * np.pi),
        "InitialPolarAngleL": np.arccos(uniform(-1, 1)),
        "InitialAzimuthalAngleL": uniform(0, 2 * np.pi),
        "CoalescenceTime": uniform(0.1, 0.93) * duration,
        "PhaseAtCoalescence": uniform(0, 2 * np.pi),
        "Redshift": uniform(1.5, 10),
    }


def physical(row):
    """An LDC catalogue row under hpcmbh's parameter names."""
    psi, inclination = aziPolAngleL2PsiIncl(
        row["EclipticLatitude"],
        row["EclipticLongitude"],
        row["InitialPolarAngleL"],
        row["InitialAzimuthalAngleL"],
    )
    mass_1, mass_2 = row["Mass1"], row["Mass2"]
    return {
        "chirp_mass": (mass_1 * mass_2) ** 0.6 / (mass_1 + mass_2) ** 0.2,
        "mass_1": mass_1,
        "mass_2": mass_2,
        "chi_1": row["Spin1"] * np.cos(row["PolarAngleOfSpin1"]),
        "chi_2": row["Spin2"] * np.cos(row["PolarAngleOfSpin2"]),
        "coalescence_time": row["CoalescenceTime"],
        "luminosity_distance": row["Distance"],
        "ecliptic_longitude": row["EclipticLongitude"],
        "ecliptic_latitude": row["EclipticLatitude"],
        "inclination": inclination,
        "psi": psi,
        "phase": row["PhaseAtCoalescence"],
    }


def black_hole_spectrum(p, f, harmonics):
    """A, E and T at the frequencies f, in NumPy's Fourier convention."""
    source = {
        "m1": p["mass_1"],
        "m2": p["mass_2"],
        "chi1": p["chi_1"],
        "chi2": p["chi_2"],
        "Deltat": p["coalescence_time"],
        "dist": p["luminosity_distance"],
        "psi": p["psi"],
        "lambda": p["ecliptic_longitude"],
        "beta": p["ecliptic_latitude"],
        "inc": p["inclination"],
        "phi": p["phase"],
    }
    modes = lisabeta.GenerateLISATDIFreqseries_SMBH(
        source,
        f,
        TDIrescaled=False,
        approximant="IMRPhenomHM" if harmonics else "IMRPhenomD",
        minf=1e-5,
        timetomerger_max=p["coalescence_time"] / YEAR + 0.3,
        **({"acc": 1e-6, "DeltalnMf_max": 0.002} if harmonics else {}),
    )
    return np.conj([sum(modes[lm][f"chan{n}"] for lm in modes["modes"]) for n in (1, 2, 3)])


def black_hole_xyz(row, t):
    wave = HpHc.type("mbhb", "MBHB", "IMRPhenomD")
    wave.set_param(dict(row, ObservationDuration=len(t) * DT, Cadence=DT), units="default")
    strain = ProjectedStrain(Orbits.type(ORBITS))
    strain.arm_response(0, t[-1] + DT, DT, [wave], tt_order=1)
    return np.array([strain.compute_tdi_x(t), strain.compute_tdi_y(t), strain.compute_tdi_z(t)])


def galaxy_spectrum(rng, count, f, psd, duration):
    """X, Y and Z of bright binaries whose SNRs follow a power law from 7 to 500."""
    f0 = np.clip(rng.lognormal(np.log(3e-3), 0.45, count), 5e-4, 1.5e-2)
    rows = np.column_stack(
        [
            f0,
            1e-16 * (f0 / 3e-3) ** (11 / 3),
            np.full(count, 1e-22),
            np.clip(rng.normal(-0.1, 0.35, count), -1.5, 1.5),
            rng.normal(4.66, 0.25, count),
            rng.uniform(0, np.pi, count),
            np.arccos(rng.uniform(-1, 1, count)),
            rng.uniform(0, 2 * np.pi, count),
        ]
    )
    snrs = np.minimum(7 * rng.uniform(size=count) ** (-1 / 1.3), 500)
    response = FastGB(orbits=Orbits.type(ORBITS), T=1 / f[1], delta_t=DT, N=512)
    total = np.zeros((3, len(f)), complex)
    for row, snr in zip(rows, snrs, strict=True):
        *xyz, first = response.get_fd_tdixyz(row[None])
        xyz, band = np.array(xyz)[:, 0], slice(int(first[0]), int(first[0]) + 512)
        power = 4 * f[1] * np.sum(abs(XYZ_TO_AET[:2] @ xyz) ** 2 / psd[:2, band])
        total[:, band] += xyz * snr / np.sqrt(power * duration * f[1])
    return total


def make(rows, days, galaxy, harmonics, rng):
    t = np.arange(0, days * 86400, DT)
    size = 2 * max(len(t), int(150 * 86400 / DT) * harmonics)  # so that no inspiral wraps round
    f = np.fft.rfftfreq(size, DT)
    model = get_noise_model("sangria", np.maximum(f, f[1]), wd=1 if galaxy else 0)
    psd = np.array([model.psd(option=channel) for channel in "AET"])
    white = rng.normal(size=psd.shape) + 1j * rng.normal(size=psd.shape)
    aet = white * np.sqrt(psd / (4 * f[1])) * (f > 1e-5)
    xyz, truth = np.zeros((3, len(t))), []
    band = (f > 1e-5) & (f < 0.095)
    for row in rows:
        row["Distance"] = ldc_cosmo.luminosity_distance(row["Redshift"]).value
        source = physical(row)
        spectrum = black_hole_spectrum(source, f[band], harmonics)
        power = abs(spectrum[:2]) ** 2 / psd[:2, band] * (f[band] < 0.025)
        truth.append(dict(source, snr=np.sqrt(4 * f[1] * power.sum())))
        if days <= 60 and not harmonics:
            xyz += black_hole_xyz(row, t)
        else:
            aet[:, band] += spectrum
    total = XYZ_TO_AET.T @ aet
    if galaxy:
        total += galaxy_spectrum(rng, galaxy, f, psd, len(t) * DT)
    return t, xyz + np.fft.irfft(total / DT, size)[:, : len(t)], truth


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("out", type=Path)
    parser.add_argument("--days", type=float, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--random", type=int, default=0, help="number of random black-hole binaries"
    )
    parser.add_argument("--catalogue", type=Path, help="CSV with LDC's column names")
    parser.add_argument(
        "--galaxy", type=int, default=0, help="number of bright white-dwarf binaries"
    )
    parser.add_argument("--harmonics", action="store_true", help="IMRPhenomHM, as in Sangria-HM")
    parser.add_argument("--training", action="store_true", help="list the binaries in the file")
    args = parser.parse_args()
    if 60 < args.days < 120 and not args.harmonics:
        parser.error(
            "spans from 60 to 120 days would wrap around; choose a shorter or a longer one"
        )
    rng, duration = np.random.default_rng(args.seed), args.days * 86400
    rows = [random_black_hole(rng, duration) for _ in range(args.random)]
    if args.catalogue:
        listed = csv.DictReader(args.catalogue.read_text().splitlines())
        rows += [{k: float(v) for k, v in row.items() if k != "index"} for row in listed]
    rows = sorted(
        (r for r in rows if r["CoalescenceTime"] < duration), key=lambda r: r["CoalescenceTime"]
    )
    t, xyz, truth = make(rows, args.days, args.galaxy, args.harmonics, rng)
    ldc_io.save_array(
        str(args.out),
        np.rec.fromarrays([t, *xyz], names="t,X,Y,Z"),
        name="obs/tdi",
        mode="w",
        dt=DT,
        t0=0.0,
        coord="t",
        units="dimensionless",
    )
    ldc_io.save_config(
        str(args.out), dict(ORBITS, dt=DT, t_min=0.0, t_max=duration), name="obs/config"
    )
    if args.training:
        listed = np.rec.fromrecords([tuple(row.values()) for row in rows], names=list(rows[0]))
        ldc_io.save_array(str(args.out), listed, name="sky/mbhb/cat")
    args.out.with_suffix(".truth.json").write_text(json.dumps(truth, indent=1))


if __name__ == "__main__":
    main()
