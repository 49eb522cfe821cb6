"""Case B's posterior by a plain 9-D chain (Figure 10), and by the 7-D one (Figure 11).

python analysis/cornish_porter_chains.py [FOLDER]
"""

from pathlib import Path

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from matplotlib.figure import Figure
from scipy import stats
from shared import FOREGROUND, campaign, chosen_folder, save_figure, save_table

import hpcmbh

# The paper's prior ends at the true mass ratio, and would cut every marginal in half.
WIDE = FOREGROUND | {"sources.mbhb.prior.mass_ratio": [0.1, 0.4]}
# The plain chain calls the exact likelihood, so its data are sampled as slowly as case B allows.
COARSE = FOREGROUND | {"data.cadence": 2400}
MAXIMISED = ["luminosity_distance", "phase"]


def plain_chain(start: dict[str, float], steps: int) -> tuple[pd.DataFrame, float]:
    """Return a chain of steps shaped by the Fisher matrix (section 6), and its acceptance."""
    likelihood, rng = hpcmbh.likelihood_of("case-b", overrides=COARSE), np.random.default_rng(1)
    fisher, cooling = likelihood.fisher(start), steps // 50
    errors, names = np.array(list(fisher.errors.values())), fisher.names
    jumps = rng.multivariate_normal(0 * errors, fisher.correlations / len(names), cooling + steps)
    heats = 20 ** np.maximum(1 - np.arange(cooling + steps) / cooling, 0)
    position, value, chain = np.array([start[name] for name in names]), -np.inf, []
    for jump, heat in zip(jumps * errors, heats, strict=True):
        proposal = position + jump * np.sqrt(heat)
        proposed = likelihood.log_likelihood(dict(zip(names, proposal, strict=True)))
        if proposed > value - heat * rng.standard_exponential():
            position, value = proposal, proposed
        chain.append(position)
    table = pd.DataFrame(chain[cooling:], columns=names)
    return table, float(np.mean(table["chirp_mass"].diff() != 0))


def sampled(run: hpcmbh.Run, names: list[str]) -> pd.DataFrame:
    """Return a run's draws, with psi on the branch of the injection."""
    table, psi = pd.DataFrame(run.draws(0))[names], run.truths[0].parameters["psi"]
    return table.assign(psi=psi + (table["psi"] - psi + np.pi / 4) % (np.pi / 2) - np.pi / 4)


def marginals(chain: pd.DataFrame, truth: dict[str, float], errors: dict[str, float]) -> Figure:
    """Plot each marginal about its mean, in its own standard deviations, as the paper does."""
    figure, points = Figure((11, 7.5), layout="constrained"), np.linspace(-4, 4, 200)
    for index, (name, values) in enumerate(chain.items()):
        axes, mean, width = figure.add_subplot(3, 3, index + 1), values.mean(), values.std()
        axes.hist(
            (values - mean) / width, 40, range=(-4, 4), density=True, alpha=0.5, label="chain"
        )
        axes.plot(points, stats.norm.pdf(points, 0, errors[name] / width), "k--", label="Fisher")
        axes.axvline((truth[name] - mean) / width, color="C1", label="injected")
        axes.set(xlim=(-4, 4), xlabel=f"{name} [standard deviations]", yticks=[])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def main(folder: Path, steps: int = 100_000) -> None:
    """Write both figures, and a table that adds our own sampler. The paper took 500,000 steps."""
    seven = campaign("case-b", folder / "case-b-7d", WIDE | {"sample.method": "maximised"})
    nine = campaign("case-b", folder / "case-b-9d", WIDE)
    truth = nine.truths[0].parameters
    errors = hpcmbh.likelihood_of(nine).fisher(truth).errors
    names = [name for name in errors if name not in MAXIMISED]
    plain, acceptance = plain_chain(truth, steps)
    save_figure(marginals(plain, truth, errors), folder, "cornish-porter-figure-10")
    save_figure(marginals(sampled(seven, names), truth, errors), folder, "cornish-porter-figure-11")

    chains = {"plain 9-D": plain, "7-D": sampled(seven, names), "full": sampled(nine, names)}
    table = pd.DataFrame({n: (own.std() / pd.Series(errors))[names] for n, own in chains.items()})
    table = table.rename(index=lambda name: f"{name}: width / Fisher's")
    least = min(array_stats.ess(plain[name].to_numpy()[None]) for name in plain)
    others = [run.store["posterior"] for run in (seven, nine)]
    table.loc["least effective samples"] = [least, *(own["ess"] for own in others)]
    table.loc["steps"] = [steps, *(own["steps"] for own in others)]
    table.loc["Fisher moves accepted"] = [
        acceptance,
        *(own["acceptance"]["fisher"] for own in others),
    ]
    save_table(table.astype(float).round(2), folder, "cornish-porter-chains")


if __name__ == "__main__":
    main(chosen_folder())
