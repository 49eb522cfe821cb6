"""One source's posterior."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from typing import Literal

import numpy as np
from corner import hist2d
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hpcmbh.errors import InputError
from hpcmbh.physics.cosmology import redshift
from hpcmbh.results.plots.branches import Columns, in_best_mode, on_one_branch
from hpcmbh.results.plots.canvas import BLUE, COLOURS, TRUTH, Scale, density, legend, panels
from hpcmbh.results.run import Run
from hpcmbh.results.sources import Values
from hpcmbh.results.tables import rounded

_PANEL, _MARGIN, _GAP = 1.15, 1.15, 0.08
_TRACE_POINTS = 250
_FRAME_MASSES = ("mass_1", "mass_2", "chirp_mass")


def _names(run: Run, source: int, names: Sequence[str] | None) -> Sequence[str]:
    found = run.source(source)
    if strangers := set(names or ()) - found.mle.keys():
        raise InputError(f"source {source} has no {min(strangers)}; use {', '.join(found.mle)}")
    return names or found.fitted_names


def _scale(name: str, draws: Columns, truth: Values, unit: str | None = None) -> Scale:
    return Scale.of(name, draws[name], [truth[name]] if name in truth else [], unit)


def _marginal(axes: Axes, scale: Scale, values: np.ndarray, truth: float | None) -> float:
    height = density(axes, scale, values)
    if truth is not None:
        axes.axvline(scale(truth), **TRUTH)
    scale.apply(axes, "x")
    return height


def _label(axes: Axes, scale: Scale, which: Literal["x", "y"], panel: float) -> None:
    """Label an outer panel of the corner plot, clear of its neighbours and in line with them."""
    replace(scale, label=scale.label.replace(" [", "\n[")).apply(axes, which, 3)
    axes.tick_params(which, labelsize=8, labelrotation=45 * (which == "x"))
    away = -0.55 / panel
    if which == "x":
        axes.xaxis.set_label_coords(0.5, away)
    else:
        axes.yaxis.set_label_coords(away, 0.5)


def corner(run: Run, source: int = 0, names: Sequence[str] | None = None) -> Figure:
    """Plot each pair of parameters, with the regions that hold 50% and 90% of the draws."""
    (draws, _, truth), names = on_one_branch(run, source), _names(run, source, names)
    scales, count = [_scale(name, draws, truth) for name in names], len(names)
    panel = max(_PANEL, 6 / count)
    side = _MARGIN + count * panel + 0.15
    figure = Figure((side, side))
    # Only the lower triangle is made: corner.corner's blank panels cost as much as the others.
    for row, column in np.transpose(np.tril_indices(count)).tolist():
        place = _MARGIN + panel * np.array([column, count - 1 - row])
        axes = figure.add_axes(tuple(np.append(place, [panel - _GAP] * 2) / side))
        x, y, across, up = names[column], names[row], scales[column], scales[row]
        if row == column:
            _marginal(axes, across, draws[x], truth.get(x))
            axes.spines[["top", "right"]].set_visible(False)
        else:
            hist2d(
                across(draws[x]),
                up(draws[y]),
                bins=30,
                range=[across.limits, up.limits],
                levels=[0.5, 0.9],
                smooth=1.0,
                ax=axes,
                color=BLUE,
                quiet=True,
                plot_datapoints=False,
                plot_density=False,
                no_fill_contours=True,
                fill_contours=True,
                contour_kwargs={"linewidths": 0.6},
            )
            if x in truth and y in truth:
                axes.plot(across(truth[x]), up(truth[y]), "+", color=TRUTH["color"], ms=9, mew=1.5)
            if column:
                axes.set_yticks([])
            else:
                _label(axes, up, "y", panel)
        if row < count - 1:
            axes.set(xticks=[], xlabel="")
        else:
            _label(axes, across, "x", panel)
    legend(figure, loc="upper right", ncols=1, borderaxespad=1)
    return figure


def marginals(run: Run, source: int = 0, names: Sequence[str] | None = None) -> Figure:
    """Plot each parameter in the best fit's sky mode, against the Fisher matrix's Gaussian."""
    (draws, best, truth), names = on_one_branch(run, source), _names(run, source, names)
    near, errors = in_best_mode(draws, run.source(source)), run.source(source).fisher_errors
    draws = {name: draws[name][near] for name in names}
    figure, grid = panels(len(names), 3 if len(names) in (3, 5, 6, 9) else 4, 1.8)
    for axes, name in zip(grid, names, strict=True):
        scale = Scale.of(name, draws[name])
        # The injection may be in another mode, far outside this one.
        if abs(truth.get(name, np.inf) - np.median(draws[name])) < scale.high - scale.low:
            scale = _scale(name, draws, truth)
        height = _marginal(axes, scale, draws[name], truth.get(name))
        if 0 < errors.get(name, np.nan) < 2 * (scale.high - scale.low):
            points, error = np.linspace(*scale.limits, 200), errors[name] / scale.unit
            curve = np.exp(-0.5 * ((points - scale(best[name])) / error) ** 2)
            curve /= np.sqrt(2 * np.pi) * error
            axes.plot(points, curve, "k--", linewidth=1, label="Fisher, about the best fit")
            axes.set_ylim(0, 1.1 * np.clip(curve.max(), height, 3 * height))
    share = f"the {near.mean():.0%} of draws in the best fit's sky mode"
    for axes in grid if not near.all() else ():
        axes.patches[0].set_label(share)
    legend(figure)
    return figure


def _in_source_frame(values: Columns | Values) -> dict[str, np.ndarray]:
    redshifts = redshift(values["luminosity_distance"])
    masses = {name: values[name] / (1 + redshifts) for name in _FRAME_MASSES if name in values}
    return {"redshift": redshifts} | {f"rest {n}": mass for n, mass in masses.items()}


def source_frame(run: Run, source: int = 0) -> Figure:
    """Plot the redshift and the rest masses, with medians and 90% intervals above them."""
    draws, _, truth = on_one_branch(run, source)
    if "luminosity_distance" not in draws:
        raise InputError(f"source {source} has no luminosity_distance, and so no redshift")
    draws = _in_source_frame(draws)
    truth = {n: float(v) for n, v in _in_source_frame(truth).items()} if truth else {}
    figure, grid = panels(len(draws), 4, 2.0)
    for axes, (name, values) in zip(grid, draws.items(), strict=True):
        scale = _scale(name, draws, truth, "" if name == "redshift" else "solMass")
        _marginal(axes, scale, values, truth.get(name))
        low, median, high = (
            rounded(x, values.std()) for x in np.quantile(values, [0.05, 0.5, 0.95])
        )
        axes.set_title(f"{median} ({low} to {high})", fontsize=8)
    return figure


def traces(run: Run, source: int = 0, names: Sequence[str] | None = None) -> Figure:
    """Plot each independent chain's draws in order; by default, of three telling parameters."""
    draws, _, _ = on_one_branch(run, source)
    fitted = _names(run, source, names)
    names = names or [fitted[0], "ecliptic_latitude", "inclination"]
    figure, grid = panels(len(names), 3, 2.1)
    stride = draws["draw"].max() // _TRACE_POINTS + 1
    for axes, name in zip(grid, names, strict=True):
        scale = Scale.of(name, draws[name])
        for chain, colour in zip(np.unique(draws["chain"]), cycle(COLOURS)):
            own = (draws["chain"] == chain) & (draws["draw"] % stride == 0)
            label = f"chain {chain}" if chain < len(COLOURS) else None
            points = draws["draw"][own], scale(draws[name][own])
            axes.plot(*points, ".", color=colour, markersize=2, label=label)
        scale.apply(axes, "y")
        axes.set_xlabel("draw", fontsize=9)
        axes.locator_params("x", nbins=4)
    legend(figure, markerscale=4)
    return figure
