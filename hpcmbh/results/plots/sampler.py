"""What a run's sampler says of the whole model, and how well it worked."""

from itertools import cycle

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hpcmbh.errors import InputError
from hpcmbh.results.plots.canvas import BLUE, COLOURS, Scale, density, legend, logarithmic, panels
from hpcmbh.results.run import Run
from hpcmbh.results.tables import KIND_NAMES


def varied_counts(run: Run) -> list[str]:
    """Return the kinds of source whose number was sampled."""
    return [kind for kind in run.source_count if np.ptp(run.job["sources"][kind]["count"])]


def counts_and_noise(run: Run) -> Figure:
    """Plot the posteriors of the number of sources and of the noise level, where they vary."""
    run.require_posterior()
    kinds = varied_counts(run)
    if not (kinds or run.sigma):
        raise InputError(f"{run.path}: the job fixes both the source counts and the noise level")
    figure, grid = panels(len(kinds) + bool(run.sigma), 3, 2.5)
    for axes, kind in zip(grid, kinds, strict=False):
        probabilities = np.array(list(run.source_count[kind].values()))
        seen = np.flatnonzero(probabilities)
        counts = np.arange(max(seen[0] - 1, 0), min(seen[-1] + 2, len(probabilities)))
        axes.bar(counts, probabilities[counts], color=BLUE)
        axes.set(xlabel=f"{KIND_NAMES[kind]} count", ylabel="probability", ylim=(0, 1))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if run.sigma:
        values = run.store["posterior"]["draws"]["sigma"]
        white = run.job["noise"]["curve"] == "white"
        scale = Scale.of("noise σ of a sample" if white else "noise amplitude / curve's", values)
        density(grid[-1], scale, values)
        scale.apply(grid[-1], "x")
    return figure


def mixing(run: Run) -> Figure:
    """Plot each chain's ln L, each move's acceptance, and the swaps between temperatures."""
    run.require_posterior()
    posterior = run.store["posterior"]
    figure, (trace, moves, swaps) = panels(3, 3, 2.9)
    draws = dict(posterior["draws"])
    scale = Scale.of("ln L", draws["log_likelihood"])
    for chain, colour in zip(np.unique(draws["chain"]), cycle(COLOURS)):
        values = scale(draws["log_likelihood"][draws["chain"] == chain])
        label = f"chain {chain}" if chain < len(COLOURS) else None
        trace.plot(values, ".", color=colour, markersize=1.5, label=label)
    scale.apply(trace, "y")
    trace.set_xlabel("draw")

    acceptance = dict(posterior.get("acceptance", {}))
    bars = moves.barh(list(acceptance), list(acceptance.values()), color=BLUE)
    moves.bar_label(bars, fmt="%.2g", fontsize=8, padding=2)
    moves.set(xlim=(0, 1.15), xlabel="share of moves accepted")
    moves.invert_yaxis()

    temperatures = posterior.get("temperatures", np.ones((1, 1)))
    if temperatures.shape[1] > 1:
        between = np.sqrt(temperatures[:, 1:] * temperatures[:, :-1])
        swaps.plot(between.T, posterior["swap_rates"].T, ".-", color=BLUE, lw=0.6, alpha=0.6)
        swaps.set(xlabel="temperature between two rungs", ylabel="share of swaps accepted")
        swaps.set_ylim(-0.02, 1.02)
        logarithmic(swaps, "x")
    else:
        swaps.remove()
    legend(figure, markerscale=5)
    return figure


def fast_likelihood(run: Run) -> Figure:
    """Plot the exact ln L less the fast one, at the draws on which it was checked."""
    run.require_posterior()
    errors, tolerance = (
        run.store["posterior"]["fast_likelihood"]["errors"],
        run.job["sample"]["tolerance"],
    )
    figure, (axes,) = panels(1, 1, 2.2)
    axes.axhspan(-tolerance, tolerance, color=BLUE, alpha=0.12, label="tolerance on the rms")
    axes.plot(errors, ".", color=BLUE)
    reach = 1.3 * max(tolerance, abs(errors).max())
    axes.set(xlabel="checked draw", ylabel="error in ln L", ylim=(-reach, reach))
    legend(figure)
    return figure
