"""Where a source is."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.spatial import KDTree

from hpcmbh.results.plots.branches import Columns, directions, in_best_mode, on_one_branch
from hpcmbh.results.plots.canvas import BLUE, ORANGE, PALE, WIDTH, Scale, legend
from hpcmbh.results.run import Run
from hpcmbh.results.sources import Values

_NEIGHBOURS, _MOST_DRAWS = 24, 5000
_SQUARE_DEGREES = np.degrees(1.0) ** 2
_MODES = ("best fit", "+90°", "+180°", "+270°", "mirror", "mirror +90°", "antipode", "mirror +270°")


def _thinned(draws: Columns) -> Columns:
    stride = (len(draws["draw"]) - 1) // _MOST_DRAWS + 1
    return {name: values[::stride] for name, values in draws.items()}


def _region(draws: Columns, level: float) -> tuple[np.ndarray, float]:
    """Mark the densest draws, and return their area in square degrees.

    A cap that holds a draw's k nearest neighbours is k draws' share of the sky, and its area is
    pi times its chord squared. A chain that stood still has repeated draws, which count once.
    """
    points, owners = np.unique(directions(draws), axis=0, return_inverse=True)
    count = min(_NEIGHBOURS, len(points) - 1)
    shares = np.pi * KDTree(points).query(points, [count + 1])[0][:, 0] ** 2 / max(count, 1)
    inside = shares <= np.quantile(shares[owners], level)
    return inside[owners], float(min(shares[inside].sum(), 4 * np.pi) * _SQUARE_DEGREES)


def sky_area(run: Run, source: int = 0, level: float = 0.9) -> float:
    """Return the area in square degrees of the smallest region with this much probability."""
    return _region(_thinned(on_one_branch(run, source)[0]), level)[1]


def _whole_sky(values: Columns | Values) -> tuple[np.ndarray, np.ndarray]:
    longitudes = np.asarray(values["ecliptic_longitude"]) % (2 * np.pi) - np.pi
    return longitudes, np.asarray(values["ecliptic_latitude"])


def _degrees(values: Columns | Values) -> tuple[np.ndarray, np.ndarray]:
    return np.degrees(values["ecliptic_longitude"]), np.degrees(values["ecliptic_latitude"])


def _mark(axes: Axes, points: tuple, inside: np.ndarray, best: tuple, truth: tuple | None) -> None:
    for chosen, colour, label in ((~inside, PALE, "other draws"), (inside, BLUE, "90% region")):
        axes.plot(points[0][chosen], points[1][chosen], ".", color=colour, ms=2.5, label=label)
    axes.plot(*best, "o", color="black", fillstyle="none", markersize=11, label="best fit")
    if truth:
        axes.plot(*truth, "+", color=ORANGE, markersize=12, mew=1.5, label="injected")


def sky(run: Run, source: int = 0) -> Figure:
    """Plot the draws on the ecliptic sky, a close view of the best mode, and the modes' weights."""
    (draws, best, truth), found = on_one_branch(run, source), run.source(source)
    draws = _thinned(draws)
    inside, area = _region(draws, 0.9)
    figure = Figure((WIDTH, 3.5))

    whole = figure.add_axes((0.045, 0.1, 0.41, 0.72), projection="mollweide")
    _mark(whole, _whole_sky(draws), inside, _whole_sky(best), _whole_sky(truth) if truth else None)
    whole.set_xticks(np.radians([-120, -60, 0, 60, 120]), [f"{d}°" for d in range(60, 360, 60)])
    whole.set_yticks(np.radians([-60, -30, 0, 30, 60]))
    whole.set_xlabel("ecliptic longitude and latitude", fontsize=9)
    whole.set_title(f"90% area: {float(f'{area:.2g}'):,g} deg²", fontsize=10)
    whole.grid(linewidth=0.4)

    close, near = figure.add_axes((0.55, 0.19, 0.21, 0.62)), in_best_mode(draws, found)
    points = [angles[near] for angles in _degrees(draws)]
    names = "ecliptic_longitude", "ecliptic_latitude"
    x, y = (Scale.of(name, own, unit="deg") for name, own in zip(names, points, strict=True))
    drawn = [(x(a), y(b)) for a, b in (points, _degrees(best), _degrees(truth or best))]
    _mark(close, drawn[0], inside[near], drawn[1], drawn[2] if truth else None)
    x.apply(close, "x")
    y.apply(close, "y")
    close.set_title("around the best fit", fontsize=10)

    if found.sky_modes is not None:
        bars = figure.add_axes((0.865, 0.19, 0.115, 0.62))
        drawn_bars = bars.barh(_MODES, found.sky_modes, color=BLUE)
        bars.bar_label(
            drawn_bars, [f"{w:.2g}" if w else "" for w in found.sky_modes], fontsize=8, padding=2
        )
        bars.set(xlim=(0, 1.3), xticks=[0, 0.5, 1], ylim=(7.6, -0.6))
        bars.set_xlabel("probability", fontsize=9)
        bars.set_title("sky modes", fontsize=10)
        bars.spines[["top", "right"]].set_visible(False)
    for axes in figure.axes:
        axes.tick_params(labelsize=8)
    legend(figure)
    return figure
