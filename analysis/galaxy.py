"""The foreground's level against Cornish & Porter's Eq. 30, and its swell over the year.

python analysis/galaxy.py [FOLDER]
"""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import signal
from shared import chosen_folder, save_figure, save_table

import hpcmbh
from hpcmbh.physics.constants import DAY
from hpcmbh.physics.noise import noise_psd

JOB = {"data": {"duration": "1 yr", "cadence": 60, "noise": "none", "galaxy": True}}
EDGES = np.geomspace(0.1e-3, 2e-3, 31)


def confusion(frequencies: np.ndarray) -> np.ndarray:
    """Return Eq. 30."""
    return noise_psd("lisa-2007", frequencies) - noise_psd(
        "lisa-2007", frequencies, confusion=False
    )


def main(folder: Path) -> None:
    """Write one figure and two tables."""
    stream = hpcmbh.simulate(JOB)
    rate = 1 / stream.cadence
    frequencies, power = signal.periodogram(stream.strain, rate, ("tukey", 0.02))
    kept = frequencies > EDGES[0]
    frequencies, power = frequencies[kept], power[:, kept]
    # The median passes over the bright lines. That of an exponential is ln 2 times its mean.
    ratios, bands = power / confusion(frequencies), np.digitize(frequencies, EDGES)
    levels = np.array([np.median(ratios[:, bands == i]) / np.log(2) for i in range(1, len(EDGES))])
    middles = np.sqrt(EDGES[1:] * EDGES[:-1])
    table = pd.DataFrame({"unresolved level / Eq. 30": levels.round(2)}, (1e3 * middles).round(3))
    save_table(table.rename_axis("mHz"), folder, "galaxy-level")

    week = round(7 * DAY * rate)
    rows, times, weekly = signal.spectrogram(stream.strain, rate, "hann", week)
    band = (rows > 0.2e-3) & (rows < 1e-3)
    swell = (weekly[:, band] / confusion(rows[band])[:, None]).mean(axis=1)
    series = pd.DataFrame(swell.T, times / DAY, stream.channels).assign(both=swell.mean(axis=0))
    save_table(series.agg(["min", "idxmin", "max", "idxmax"]).round(2), folder, "galaxy-seasons")

    figure = Figure((10, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.loglog(1e3 * frequencies, power.mean(axis=0), "0.75", lw=0.3, label="26 million binaries")
    left.loglog(1e3 * frequencies, confusion(frequencies), "k", lw=1, label="Eq. 30")
    left.loglog(1e3 * middles, levels * confusion(middles), ".", label="unresolved level")
    left.set(xlabel="frequency [mHz]", ylabel="power spectral density [1/Hz]")
    left.set(xlim=(0.1, 8), ylim=(1e-43, 1e-34))
    left.set_xticks([0.1, 0.3, 1, 3], ["0.1", "0.3", "1", "3"])
    left.minorticks_off()
    left.legend(loc="lower left")
    right.plot(series, label=["detector I", "detector II", "their mean"])
    right.set(xlabel="time [days]", ylabel="power from 0.2 to 1 mHz, over Eq. 30", ylim=0)
    right.legend(loc="upper left", ncols=3, fontsize=8)
    right.set_ylim(top=1.2 * swell.max())
    save_figure(figure, folder, "galaxy")


if __name__ == "__main__":
    main(chosen_folder())
