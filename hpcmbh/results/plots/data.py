"""The data, before and after the sources are subtracted."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from hpcmbh.errors import InputError
from hpcmbh.physics.constants import DAY
from hpcmbh.results.plots.canvas import COLOURS, GREY, PALE, legend, logarithmic, panels
from hpcmbh.results.run import Run

_NAMED_SOURCES = 5


def _pictures(run: Run) -> Mapping[str, Any]:
    run.require_search()
    if "pictures" not in run.store:
        raise InputError(f"{run.path}: an injection campaign keeps no pictures of its data")
    return run.store["pictures"]


def spectrum(run: Run) -> Figure:
    """Plot the power of the data, of each fitted signal and of the residual, with the noise's."""
    spectra, noise = _pictures(run)["spectra"], run.store["noise"]
    millihertz, data = 1e3 * spectra["frequencies"], spectra["data"]
    figure, (axes,) = panels(1, 1, 4.4)
    axes.plot(millihertz, data, color=PALE, linewidth=2.2, label="data")
    axes.plot(millihertz, spectra["residual"], color=GREY, linewidth=0.6, label="residual")
    axes.plot(1e3 * noise["frequencies"], noise["psd"], "k--", linewidth=1.2, label="noise curve")
    for source, colour in zip(run.sources, cycle(COLOURS)):
        label = f"source {source.index}" if source.index < _NAMED_SOURCES else None
        power = spectra["sources"][str(source.index)]
        axes.plot(millihertz, power, color=colour, linewidth=1.1 if label else 0.6, label=label)
    curve = np.interp(spectra["frequencies"], noise["frequencies"], noise["psd"])
    axes.set(xlabel="frequency [mHz]", ylabel="power spectral density [1/Hz]")
    axes.set(xlim=millihertz[[0, -1]], ylim=(curve.min() / 300, 3 * max(data.max(), curve.max())))
    logarithmic(axes, "x")
    logarithmic(axes, "y")
    legend(figure, columnspacing=1.2)
    return figure


def time_frequency(run: Run) -> Figure:
    """Plot the whitened power against time and frequency, before and after subtraction."""
    planes = _pictures(run)["time_frequency"]
    figure, both = panels(2, 1, 2.9)
    days = np.linspace(planes["start"], planes["end"], planes["data"].shape[1] + 1) / DAY
    centres = 1e3 * planes["frequencies"]
    half = np.sqrt(centres[1] / centres[0])
    edges = np.append(centres / half, centres[-1] * half)
    norm = LogNorm(1, np.clip(planes["data"].max(), 30, 300))
    for axes, name in zip(both, ("data", "residual"), strict=True):
        excess = np.maximum(planes[name], 1)
        mesh = axes.pcolormesh(days, edges, excess, norm=norm, cmap="GnBu", rasterized=True)
        axes.set(xlabel="time [days]", ylabel=f"{name}: frequency [mHz]")
        logarithmic(axes, "y")
    bar = figure.colorbar(mesh, ax=both, fraction=0.06, pad=0.02, aspect=35, extend="max")
    bar.set_label("power above the noise's mean [standard deviations]")
    logarithmic(bar.ax, "y")
    return figure


def harmonics(run: Run, source: int = 0) -> Figure:
    """Plot the whitened power around a merger, with the track and the SNR of each harmonic."""
    found, close_ups = run.source(source), _pictures(run).get("harmonics", {})
    if str(source) not in close_ups:
        raise InputError(
            f"{run.path}: source {source} has no higher harmonics; fit it with phenomhm"
        )
    picture, merger = close_ups[str(source)], found.mle["coalescence_time"]
    hours, millihertz = (picture["times"] - merger) / 3600, 1e3 * picture["frequencies"]
    figure, (axes,) = panels(1, 1, 4.0)
    power = np.maximum(picture["power"], 1)
    norm = LogNorm(1, max(power.max(), 30))
    mesh = axes.pcolormesh(hours, millihertz, power, norm=norm, cmap="Greys", rasterized=True)
    for (name, snr), colour in zip(found.harmonic_snrs.items(), cycle(COLOURS)):
        track = (picture["tracks"][str(name)] - merger) / 3600
        # Harmonics with the same m share their inspiral, so the fainter is dashed.
        style = "-" if name // 10 == name % 10 else "--"
        label = f"{name}: SNR {snr:.1f}"
        axes.plot(track, millihertz[: len(track)], style, color=colour, linewidth=1, label=label)
    axes.set(xlim=hours[[0, -1]], xlabel="time from the merger [hours]", ylabel="frequency [mHz]")
    logarithmic(axes, "y")
    bar = figure.colorbar(mesh, ax=axes, fraction=0.06, pad=0.02, aspect=25)
    bar.set_label("power over the noise's")
    logarithmic(bar.ax, "y")
    legend(figure, columnspacing=1.2)
    return figure
