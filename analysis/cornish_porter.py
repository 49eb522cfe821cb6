"""Cornish & Porter's searches: Tables 1 to 3, and Figures 1, 3 to 8, 12 and 13.

python analysis/cornish_porter.py [FOLDER]
"""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from shared import FOREGROUND, campaign, chosen_folder, save_figure, save_table

import hpcmbh
from hpcmbh.physics.constants import SOLAR_MASS_SECONDS, YEAR
from hpcmbh.physics.cosmology import redshift
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.pn2 import PN2
from hpcmbh.results import plots

PAPER = FOREGROUND | {"search.schedule": "paper"}
INTRINSIC = ["chirp_mass", "reduced_mass", "ecliptic_latitude", "ecliptic_longitude"]
INTRINSIC += ["coalescence_time"]


def table_1(run: hpcmbh.Run) -> pd.Series:
    """Return a case's parameters and priors in the paper's terms."""
    truth, prior = run.truths[0].parameters, run.job["sources"]["mbhb"]["prior"]
    z = float(redshift(truth["luminosity_distance"]))
    return pd.Series(
        {
            "m1 [Msun]": truth["mass_1"] / (1 + z),
            "m2 [Msun]": truth["mass_2"] / (1 + z),
            "theta": np.pi / 2 - truth["ecliptic_latitude"],
            "phi": truth["ecliptic_longitude"],
            "t_c [yr]": truth["coalescence_time"] / YEAR,
            "iota": truth["inclination"],
            "psi": truth["psi"],
            "z": z,
            "D_L [Gpc]": truth["luminosity_distance"] / 1e3,
            "phi_c": truth["phase"],
            "f_max [mHz]": 1e3 * highest_frequency(truth, run.job["data"]["duration"]),
            "lowest m_z [Msun]": prior["total_mass"][0],
            "highest m_z [Msun]": prior["total_mass"][1],
            "lowest m1/m2": 1 / prior["mass_ratio"][1],
            "highest m1/m2": 1 / prior["mass_ratio"][0],
            "lowest t_c [yr]": prior["coalescence_time"][0] / YEAR,
            "highest t_c [yr]": prior["coalescence_time"][1] / YEAR,
            "SNR": run.truths[0].snr,
        }
    )


def highest_frequency(truth: dict[str, float], end: float) -> float:
    """Return the wave's frequency at x = 1/7, or when the data end if that comes first."""
    if truth["coalescence_time"] < end:
        return 7**-1.5 / (np.pi * truth["total_mass"] * SOLAR_MASS_SECONDS)
    shape = Source.from_parameters(PN2, truth).shape
    return float(PN2.rows(shape, np.zeros(6), np.array([end]))[1, 0])


def skies(run: hpcmbh.Run) -> dict[str, dict[str, float]]:
    """Return the best fit and its twin. Either may be the one on the injection's side."""
    source, longitude = run.sources[0], run.truths[0].parameters["ecliptic_longitude"]
    fits = sorted(
        (source.mle, source.twin), key=lambda f: -np.cos(f["ecliptic_longitude"] - longitude)
    )
    return dict(zip(("true sky", "antipodal sky"), fits, strict=True))


def accuracy(run: hpcmbh.Run) -> pd.DataFrame:
    """Return Table 2 or 3, with the overlaps that the text gives."""
    truth, fits, likelihood = run.truths[0].parameters, skies(run), hpcmbh.likelihood_of(run)
    columns = {"injected": truth, "best fit": fits["true sky"]}
    table = pd.DataFrame(columns | {"sigma": likelihood.fisher(truth).errors}).loc[INTRINSIC]
    table["sigmas off"] = ((table["injected"] - table["best fit"]) / table["sigma"]).round(2)
    for name, fit in fits.items():
        table.loc[f"overlap, {name}", "best fit"] = likelihood.overlap(truth, fit)
    return table


def draw_power(axes: Axes, run: hpcmbh.Run, series: dict[str, tuple[list, list]]) -> None:
    """Draw the amplitude spectra of some series over that of the noise and the foreground."""
    likelihood = hpcmbh.likelihood_of(run)
    noise = likelihood.data.strain - likelihood.signal(*(t.parameters for t in run.truths))
    millihertz, curve = 1e3 * likelihood.frequencies, np.sqrt(likelihood.noise_psd)
    axes.loglog(
        millihertz, np.sqrt(likelihood.power(noise)), "0.75", lw=0.4, label="noise and Galaxy"
    )
    axes.loglog(millihertz, curve, "k", lw=1, label="Eq. 31")
    for name, sources in series.items():
        strain = likelihood.signal(*sources[0]) - likelihood.signal(*sources[1])
        axes.loglog(millihertz, np.sqrt(likelihood.power(strain)), lw=0.8, label=name)
    axes.set(xlim=millihertz[[0, -1]], ylim=(curve.min() / 30, 3 * curve.max()))
    axes.set(xlabel="frequency [mHz]", ylabel="amplitude spectral density [1/√Hz]")
    axes.legend(loc="upper right")


def spectra(run: hpcmbh.Run, *panels: dict[str, tuple[list, list]]) -> Figure:
    """Plot, in each panel, some named differences of two lists of sources."""
    figure = Figure((11, 4.5), layout="constrained")
    for axes, series in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        draw_power(axes, run, series)
    return figure


def main(folder: Path) -> None:
    """Search for each case with both kinds of annealing, and then for the two together."""
    cases = {}
    for job, table, (simulated, frequency, residual) in (
        ("case-a", 2, ("03", "04", "05")),
        ("case-b", 3, ("06", "07", "08")),
    ):
        for annealing, number in (("simulated", simulated), ("frequency", frequency)):
            changes = PAPER | {"search.annealing": annealing}
            run = campaign(job, folder / f"{job}-{annealing}", changes, until="search")
            save_figure(plots.search_chains(run, 0), folder, f"cornish-porter-figure-{number}")
        cases[job], truth = table_1(run), run.truths[0].parameters
        save_table(accuracy(run), folder, f"cornish-porter-table-{table}")
        panels = [
            {f"injected less fit, {sky}": ([truth], [fit])} for sky, fit in skies(run).items()
        ]
        save_figure(spectra(run, *panels), folder, f"cornish-porter-figure-{residual}")
    save_table(pd.DataFrame(cases), folder, "cornish-porter-table-1")

    changes = PAPER | {"sources.mbhb.count": 2}
    run = campaign("two-binaries", folder / "two-binaries", changes, until="search")
    truths, fits = [t.parameters for t in run.truths], [source.mle for source in run.sources]
    signals = {"case A": (truths[:1], []), "case B": (truths[1:], [])}
    save_figure(spectra(run, signals), folder, "cornish-porter-figure-01")
    for source, letter in zip(run.sources, "ab", strict=False):
        figure = plots.search_chains(run, source.index)
        save_figure(figure, folder, f"cornish-porter-figure-12{letter}")
    left = {"left by both subtractions": (truths, fits)}
    save_figure(spectra(run, left), folder, "cornish-porter-figure-13")
    likelihood = hpcmbh.likelihood_of(run)
    power = likelihood.power(likelihood.signal(*truths) - likelihood.signal(*fits))
    channels = len(likelihood.data.channels)
    outcome = {
        "injections found": len(run.matches),
        "SNR left by both subtractions": np.sqrt(
            2 * channels * np.sum(power / likelihood.noise_psd)
        ),
    }
    save_table(pd.DataFrame({"two-binaries": outcome}), folder, "cornish-porter-subtraction")


if __name__ == "__main__":
    main(chosen_folder())
