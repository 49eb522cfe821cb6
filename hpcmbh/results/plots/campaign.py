"""An injection campaign: calibration, detection and accuracy."""

from collections import defaultdict
from itertools import cycle

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from hpcmbh.errors import InputError
from hpcmbh.physics.names import UNITS
from hpcmbh.results.injections import calibration
from hpcmbh.results.plots.canvas import (
    BLUE,
    COLOURS,
    GREY,
    ORANGE,
    legend,
    logarithmic,
    panels,
    titled,
    word,
)
from hpcmbh.results.run import Run
from hpcmbh.results.tables import KIND_NAMES

_MEASURED = {"chirp_mass": True, "reduced_mass": True, "coalescence_time": False}
_MEASURED |= {"luminosity_distance": True, "frequency": False}
"""Whether each one's error is shown as a fraction."""
_WIDTH_IN_SIGMAS = 2 * stats.norm.ppf(0.95)


def pp_plot(run: Run) -> Figure:
    """Plot how often the injected value lies below each quantile of its posterior."""
    test = calibration(run) if run.is_campaign else None
    if test is None:
        raise InputError(f"{run.path} has no injection that was found and sampled")
    kinds = dict.fromkeys(name.partition(".")[0] for name in test.ranks)
    figure, grid = panels(len(kinds), 1, 5.2)
    levels = np.linspace(0, 1, 200)
    for axes, kind in zip(grid, kinds, strict=True):
        own = {name: ranks for name, ranks in test.ranks.items() if name.startswith(kind)}
        count = max(map(len, own.values()))
        for share in stats.chi2.cdf([1, 4, 9], 1):
            low, high = np.array(stats.binom.interval(share, count, levels)) / count
            axes.fill_between(levels, low, high, color="black", alpha=0.07, linewidth=0)
        styles = cycle((colour, dashes) for dashes in ("-", "--") for colour in COLOURS)
        for (name, ranks), (colour, dashes) in zip(own.items(), styles, strict=False):
            label = f"{word(name.partition('.')[2])} (p = {test.p_values[name]:.2g})"
            axes.ecdf(ranks, color=colour, linestyle=dashes, linewidth=1.2, label=label)
        axes.set(xlim=(0, 1), ylim=(0, 1), aspect=1, anchor=(0.25, 0.5))
        axes.set(xlabel="posterior quantile", ylabel="share of injected values below it")
        title = f"{KIND_NAMES[kind]}: {count} found"
        axes.legend(loc="center left", bbox_to_anchor=(1.05, 0.5), frameon=False, title=title)
    return figure


def efficiency(run: Run) -> Figure:
    """Plot the share of injected sources that were found against their SNR."""
    outcomes = defaultdict(list)
    for one in run.injections.values():
        for index, truth in enumerate(one.truths):
            outcomes[truth.kind].append((max(truth.snr, 0.1), index in one.matches.values()))
    if not outcomes:
        raise InputError(f"{run.path} has no finished data set with a source in it")
    figure, (axes,) = panels(1, 1, 3.4)
    for (kind, pairs), colour in zip(outcomes.items(), COLOURS, strict=False):
        snrs, found = np.array(sorted(pairs)).T
        axes.plot(snrs, 1.12 * found - 0.06, "|", color=colour, alpha=0.6)
        groups = np.array_split(np.arange(len(snrs)), int(np.clip(np.sqrt(len(snrs)), 1, 20)))
        tests = [stats.binomtest(int(found[own].sum()), len(own)) for own in groups]
        shares = np.array([test.statistic for test in tests])
        ends = np.array([test.proportion_ci(0.68, "wilson") for test in tests]).T
        middles = np.array([np.median(snrs[own]) for own in groups])
        spans = np.array([snrs[own[[0, -1]]] for own in groups]).T
        errors = abs(ends - shares), abs(spans - middles)
        axes.errorbar(middles, shares, *errors, "o", color=colour, lw=1, label=KIND_NAMES[kind])
    threshold = next(iter(run.injections.values())).store["search"]["threshold"]
    axes.axvline(np.sqrt(2 * threshold), color=GREY, linestyle=":", label="threshold, √(2 ln L)")
    axes.set(xlabel="injected SNR", ylabel="share found", ylim=(-0.12, 1.12))
    logarithmic(axes, "x")
    legend(figure)
    return figure


def errors_against_snr(run: Run) -> Figure:
    """Plot how far each best fit is from the injection, and how far it was expected to be."""
    rows, sampled = defaultdict(list), False
    for one in run.injections.values():
        for index, injected in one.matches.items():
            source, truth = one.sources[index], one.truths[injected]
            sampled |= one.sampled
            for name in (name for name in _MEASURED if name in source.mle):
                value, marginal = truth.parameters[name], source.posterior.get(name)
                width = source.fisher_errors.get(name, np.nan)
                if marginal:
                    width = (marginal.high - marginal.low) / _WIDTH_IN_SIGMAS
                unit = value if _MEASURED[name] else 1.0
                rows[name].append((truth.snr, abs(source.mle[name] - value) / unit, width / unit))
    if not rows:
        raise InputError(f"{run.path} has no injection that was found")
    figure, grid = panels(len(rows), 2, 2.9)
    expected = "the posterior's 90% width / 3.29" if sampled else "the Fisher matrix's error"
    for axes, (name, own) in zip(grid, rows.items(), strict=True):
        snrs, misses, widths = np.array(own).T
        axes.plot(snrs, misses, "x", color=ORANGE, ms=4, label="|best fit − injected|")
        axes.plot(snrs, widths, ".", color=BLUE, label=expected)
        ends = np.array([snrs.min(), snrs.max()])
        axes.plot(ends, np.nanmedian(widths * snrs) / ends, color=GREY, lw=0.8, label="1 / SNR")
        label = titled(f"{word(name)} error", "fraction" if _MEASURED[name] else UNITS[name])
        axes.set(xlabel="injected SNR", ylabel=label)
        logarithmic(axes, "x")
        logarithmic(axes, "y")
    legend(figure)
    return figure
