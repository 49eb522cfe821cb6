"""Cornish & Porter's slices through ln L: the island chains (Figure 2) and the ridge (Figure 9).

python analysis/cornish_porter_surfaces.py [FOLDER]
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from shared import FOREGROUND, chosen_folder, injected, save_figure

import hpcmbh
from hpcmbh.physics.constants import DAY, YEAR
from hpcmbh.physics.names import derived

# Enough for a chirp that stops a day short of its merger, and ten times as quick as the job's.
COARSE = FOREGROUND | {"data.cadence": 1200}


def draw_slice(axes: Axes, value: Callable[..., float], xs: np.ndarray, ys: np.ndarray) -> None:
    """Draw ``value(x, y)``, with negative values set to zero as in the paper."""
    surface = np.maximum([[value(x, y) for x in xs] for y in ys], 0)
    mesh = axes.pcolormesh(xs, ys, surface, cmap="GnBu", shading="gouraud")
    axes.figure.colorbar(mesh, label="ln L")


def islands(axes: Axes, days: float, points: int) -> None:
    """Slice in chirp mass and time, for case B merging some days after the data end."""
    merger = YEAR + days * DAY
    truth = injected("case-b") | {"coalescence_time": merger}
    changes = COARSE | {"data.injections.0.coalescence_time": merger}
    likelihood = hpcmbh.likelihood_of("case-b", overrides=changes)

    def value(mass: float, time: float) -> float:
        moved = {"chirp_mass": truth["chirp_mass"] * np.exp(1e-3 * mass)}
        return likelihood.log_likelihood(
            truth | moved | {"coalescence_time": merger * np.exp(1e-3 * time)}
        )

    draw_slice(axes, value, np.linspace(-2.5, 2.5, points), np.linspace(-0.9, 0.9, points))
    axes.set(xlabel="change in ln(chirp mass) [10⁻³]", ylabel="change in ln(merger time) [10⁻³]")
    axes.set_title(f"merger {days:g} d after the data end")


def ridge(points: int) -> Figure:
    """Slice in reduced mass and phase, for case B."""
    truth, likelihood = injected("case-b"), hpcmbh.likelihood_of("case-b", overrides=COARSE)
    reduced = derived(truth)["reduced_mass"]
    del truth["mass_ratio"]

    def value(mass: float, phase: float) -> float:
        return likelihood.log_likelihood(
            truth | {"reduced_mass": reduced * np.exp(mass), "phase": phase}
        )

    figure = Figure((9, 4.5), layout="constrained")
    axes = figure.subplots()
    draw_slice(
        axes, value, np.linspace(-0.02, 0.02, 2 * points), np.linspace(0, 2 * np.pi, points // 2)
    )
    axes.set(xlabel="change in ln(reduced mass)", ylabel="phase at coalescence [rad]")
    return figure


def main(folder: Path, points: int = 71) -> None:
    """Write both figures, with this many points along a side."""
    figure = Figure((11, 8.5), layout="constrained")
    for axes, days in zip(figure.subplots(2, 2).flat, (30, 14, 7, 1), strict=True):
        islands(axes, days, points)
    save_figure(figure, folder, "cornish-porter-figure-02")
    save_figure(ridge(points), folder, "cornish-porter-figure-09")


if __name__ == "__main__":
    main(chosen_folder())
