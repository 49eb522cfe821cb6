"""Compare our posterior of the benchmark source with lisabeta's, from peers_posterior.py.

    python benchmarks/posterior_match.py lisabeta.csv

It prints the largest gap between each parameter's two distribution functions, beside the gap that
Monte Carlo error exceeds once in a thousand times.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import PHENOMD, PHENOMHM
from scipy import stats

import hpcmbh
from hpcmbh.job.resolve import resolve
from hpcmbh.physics.names import symmetric_mass_ratio
from hpcmbh.physics.waveform import SHAPE_NAMES
from hpcmbh.pipeline.observation import Observation

OUR_ESS = 20_000


def sky_modes(prior, draws, truth):
    """Return the weights of the eight sky modes, counted from the truth's."""
    table = pd.concat([pd.DataFrame([truth]), draws])
    table["symmetric_mass_ratio"] = symmetric_mass_ratio(table["mass_ratio"])
    shapes = table.reindex(columns=SHAPE_NAMES, fill_value=0.0).to_numpy(float)
    longitudes, heights = np.array([prior.position(shape)[-2:] for shape in shapes]).T
    modes = np.round((longitudes - longitudes[0]) / (np.pi / 2)) % 4 + 4 * (
        heights * heights[0] < 0
    )
    return np.bincount(modes[1:].astype(int), minlength=8) / len(draws)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("draws", type=Path)
    path = parser.parse_args().draws
    theirs, report = pd.read_csv(path), json.loads(path.with_suffix(".json").read_text())
    their_ess, job = report["worst_ess"], PHENOMHM if report["harmonics"] else PHENOMD
    with tempfile.TemporaryDirectory() as folder:
        longer = {"sample.effective_samples": OUR_ESS}
        run = hpcmbh.load(hpcmbh.run(job, folder, overrides=longer))
        ours, truth = pd.DataFrame(run.draws(0)), run.truths[0].parameters
        prior = Observation(resolve(job)[0], run.data).priors["mbhb"]
    names = list(theirs)
    theirs["mass_ratio"] = theirs["mass_2"] / theirs["mass_1"]
    theirs["chirp_mass"] = (
        theirs["mass_2"] / theirs["mass_ratio"] ** 0.4 / (1 + theirs["mass_ratio"]) ** 0.2
    )
    for draws in (ours, theirs):
        draws["phase"], draws["psi"] = draws["phase"] % (2 * np.pi), draws["psi"] % np.pi
        if not report["harmonics"]:  # turning both by a quarter cycle leaves the signal as it is
            draws["phase"] = (draws["phase"] + np.pi / 2 * (draws["psi"] > np.pi / 2)) % np.pi
            draws["psi"] %= np.pi / 2
        draws["ecliptic_longitude"] %= 2 * np.pi
    allowed = stats.kstwobign.isf(1e-3) * np.sqrt(1 / their_ess + 1 / OUR_ESS)
    print(f"Monte Carlo error allows a gap of {allowed:.3f}")
    for name in [*names, "chirp_mass", "mass_ratio"]:
        gap, width = stats.ks_2samp(ours[name], theirs[name]).statistic, ours[name].std()
        print(f"{name}: gap {gap:.3f}; our width is {width / theirs[name].std():.3f} of theirs")
    for name, draws in (("hpcmbh", ours), ("lisabeta", theirs)):
        print(f"{name}'s sky modes: {sky_modes(prior, draws, truth).round(3)}")


if __name__ == "__main__":
    main()
