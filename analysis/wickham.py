"""Wickham, Stroeer & Vecchio's Figures 1 to 4: one data set under three models.

python analysis/wickham.py [FOLDER]
"""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from shared import campaign, chosen_folder, save_figure, save_table

import hpcmbh
from hpcmbh.physics.names import UNITS
from hpcmbh.results.plots.canvas import Scale

MODELS = {"B+W": (1, 1), "B": (1, 0), "W": (0, 1)}
STYLES = {"B+W": ("C0", "-"), "B": ("C1", ":"), "W": ("C2", ":"), "Fisher": ("k", "--")}
ANGLES = ["theta_N", "phi_N", "theta_L", "phi_L"]
FIGURES = {
    1: ("mbhb", ["amplitude", "chirp_mass", "coalescence_time", "phase"]),
    2: ("dwd", ["amplitude", "frequency", "phase", "sigma"]),
    3: ("mbhb", ANGLES),
    4: ("dwd", ANGLES),
}
# Left to roam, a lone white dwarf would fit the start of the far louder chirp.
NEAR_THE_LINE = {"sources.dwd.prior.frequency": ["0.45 mHz", "0.55 mHz"]}


def with_paper_angles(table: pd.DataFrame) -> pd.DataFrame:
    """Add the polar angles of the direction N, and of the orbital angular momentum L."""
    theta, phi = np.pi / 2 - table["ecliptic_latitude"], table["ecliptic_longitude"]
    towards = np.array([np.sin(theta) * np.cos(phi), np.sin(theta) * np.sin(phi), np.cos(theta)])
    east = np.array([-np.sin(phi), np.cos(phi), 0 * phi])
    tilt, psi = table["inclination"].to_numpy(), table["psi"].to_numpy()
    across = np.cos(psi) * np.cross(east, towards, axis=0) + np.sin(psi) * east
    x, y, z = np.cos(tilt) * towards + np.sin(tilt) * across
    angles = theta, phi % (2 * np.pi), np.arccos(z), np.arctan2(y, x) % (2 * np.pi)
    return table.assign(**dict(zip(ANGLES, angles, strict=True)))


def posterior(run: hpcmbh.Run, kind: str, rng: np.random.Generator) -> pd.DataFrame:
    """Return one kind's draws. Half of them get psi + pi: another L that gives the same signal."""
    table = run.samples().query("kind == @kind")
    return with_paper_angles(
        table.assign(psi=table["psi"] + np.pi * rng.integers(2, size=len(table)))
    )


def gaussian(run: hpcmbh.Run, truth: dict[str, float], rng: np.random.Generator) -> pd.DataFrame:
    """Draw from the Fisher matrix's Gaussian. As in the paper, a white dwarf's angles are fixed."""
    fisher = hpcmbh.likelihood_of(run).fisher(truth)
    names = ["amplitude", "frequency", "phase"] if "frequency" in truth else list(fisher.names)
    matrix = pd.DataFrame(fisher.matrix, fisher.names, fisher.names).loc[names, names].to_numpy()
    scales = np.sqrt(np.diag(matrix))
    covariance = np.linalg.inv(matrix / np.outer(scales, scales))
    shifts = rng.multivariate_normal(0 * scales, covariance, 1_000_000) / scales
    table = pd.DataFrame(shifts + [truth[name] for name in names], columns=names)
    return table if "frequency" in truth else with_paper_angles(table)


def marginals(curves: dict[str, pd.DataFrame], truth: pd.Series, names: list[str]) -> Figure:
    """Plot four parameters under each model that has them."""
    figure = Figure((10, 7), layout="constrained")
    for axes, name in zip(figure.subplots(2, 2).flat, names, strict=True):
        own = {m: table[name].dropna() for m, table in curves.items() if name in table}
        own = {model: values for model, values in own.items() if len(values)}
        pooled = np.concatenate([values for model, values in own.items() if model != "Fisher"])
        scale = Scale.of(name, pooled, [truth[name]], "rad" if name in ANGLES else UNITS.get(name))
        for model, values in own.items():
            bins = 300 if name == "sigma" or model == "Fisher" else 40
            counts, edges = np.histogram(scale(values), bins, scale.limits)
            heights, (colour, dashes) = counts / len(values) / np.diff(edges), STYLES[model]
            axes.plot((edges[1:] + edges[:-1]) / 2, heights, dashes, color=colour, label=model)
        axes.axvline(scale(truth[name]), color="0.6", linewidth=1, label="injected")
        scale.apply(axes, "x", 6)
        axes.set_ylabel("probability density")
        axes.legend(fontsize=8)
    return figure


def main(folder: Path) -> None:
    """Fit the black holes and the white dwarfs together, and each alone."""
    runs, rng = {}, np.random.default_rng(1)
    for model, (holes, dwarfs) in MODELS.items():
        counts = {"sources.mbhb.count": holes, "sources.dwd.count": dwarfs}
        runs[model] = campaign("mbhb-dwd", folder / f"wickham-{model}", counts | NEAR_THE_LINE)
    truths = {truth.kind: truth.parameters for truth in runs["B+W"].truths}
    truths["dwd"]["psi"] += np.pi  # the same signal, with L as in Table 1
    for number, (kind, names) in FIGURES.items():
        curves = {}
        for model, run in runs.items():
            held = any(source.kind == kind for source in run.sources)
            curves[model] = posterior(run, kind, rng) if held else run.samples()[["sigma"]]
        curves["Fisher"] = gaussian(runs["B+W"], truths[kind], rng)
        truth = with_paper_angles(pd.DataFrame([truths[kind] | {"sigma": 1.0}])).iloc[0]
        save_figure(marginals(curves, truth, names), folder, f"wickham-figure-{number}")

    rows = {}
    for model, run in runs.items():
        intervals = {"sigma": run.sigma}
        for source in run.sources:
            intervals |= source.posterior
        for name in ("sigma", "chirp_mass", "coalescence_time", "frequency"):
            if name in intervals:
                rows[model, name] = vars(intervals[name])
    save_table(pd.DataFrame(rows).T, folder, "wickham-posteriors")
    evidence = {model: run.log_bayes_factor for model, run in runs.items()}
    save_table(pd.DataFrame(evidence, ["ln B", "error"]).round(2), folder, "wickham-evidence")


if __name__ == "__main__":
    main(chosen_folder())
