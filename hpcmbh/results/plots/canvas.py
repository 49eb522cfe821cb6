"""What the figures share: colours, panels, and axes that stay readable on a narrow posterior.

Margins are fixed, and labels are plain text: matplotlib's layout engines and its mathematics
would together more than double the time that a report takes.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from hpcmbh.physics.names import UNITS
from hpcmbh.results.tables import rounded

BLUE, ORANGE, GREY, PALE = "#0072b2", "#d55e00", "#666666", "#c4c4c4"
COLOURS = (BLUE, "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#8c564b", "#6a3d9a", "#999933")
TRUTH: dict[str, Any] = {"color": ORANGE, "linewidth": 1.2, "label": "injected"}
WIDTH = 11.0
"""Of every figure but the corner plot, in inches."""

_LEFT, _RIGHT, _BELOW, _ABOVE = 0.95, 0.12, 0.66, 0.38
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_WORDS = {"chi_1": "χ₁", "chi_2": "χ₂", "psi": "ψ", "luminosity_distance": "distance"}
_WORDS |= {"ecliptic_longitude": "longitude", "ecliptic_latitude": "latitude"}
_WORDS |= {"coalescence_time": "merger time", "frequency_derivative": "df/dt"}


def panels(count: int, columns: int, height: float = 2.4) -> tuple[Figure, list[Axes]]:
    """Return a figure with room for a `legend` on top, and its panels row by row."""
    rows = -(-count // columns)
    total, width = rows * height + _ABOVE, WIDTH / columns
    figure, axes = Figure((WIDTH, total)), []
    for index in range(count):
        row, column = divmod(index, columns)
        left, bottom = column * width + _LEFT, (rows - 1 - row) * height + _BELOW
        box = np.array([left, bottom, width - _LEFT - _RIGHT, height - _BELOW - 0.05])
        axes.append(figure.add_axes(tuple(box / [WIDTH, total, WIDTH, total])))
        axes[-1].spines[["top", "right"]].set_visible(False)
        axes[-1].tick_params(labelsize=9)
    return figure, axes


def legend(figure: Figure, **options: Any) -> None:
    """Name everything that has a label, once, in a row above the panels."""
    named: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        named |= dict(zip(labels, handles, strict=True))
    if named:
        usual: dict[str, Any] = {"loc": "upper center", "ncols": 8, "borderaxespad": 0.1}
        figure.legend(named.values(), named.keys(), frameon=False, **usual | options)


def power_of_ten(exponent: int) -> str:
    """Write 10 to a power."""
    return "10" + str(exponent).translate(_SUPERSCRIPTS)


def _log_tick(value: float, _position: int) -> str:
    exponent = math.floor(math.log10(value) + 1e-9)
    if -3 < exponent < 4:
        return f"{value:g}"
    return f"{value / 10.0**exponent:.3g}×{power_of_ten(exponent)}".removeprefix("1×")


def logarithmic(axes: Axes, which: Literal["x", "y"]) -> None:
    """Make an axis logarithmic, once it holds its data."""
    axes.set(**{f"{which}scale": "log"})
    axis = axes.xaxis if which == "x" else axes.yaxis
    low, high = axis.get_view_interval()
    axis.set_major_formatter(FuncFormatter(_log_tick))
    axis.set_minor_formatter(NullFormatter())
    if high < 50 * low:
        ticks = np.outer(10.0 ** np.arange(-60, 20), [1, 2, 5]).ravel()
        ticks = ticks[(ticks >= low) & (ticks <= high)]
        axis.set_ticks(ticks if len(ticks) > 1 else [float(f"{x:.3g}") for x in (low, high)])
    elif high > 1e3 * low:
        axis.minorticks_off()


def word(name: str) -> str:
    """Return what an axis calls a parameter."""
    return _WORDS.get(name, name.replace("_", " "))


def titled(text: str, unit: str) -> str:
    """Return an axis's label."""
    return (f"{text} [{unit}]" if unit else text).replace("solMass", "M☉")


@dataclass(frozen=True)
class Scale:
    """How a quantity is drawn: less a round ``offset``, in a round unit, between two limits."""

    offset: float
    unit: float
    low: float
    high: float
    label: str

    @classmethod
    def of(
        cls, name: str, values: np.ndarray, shown: Iterable[float] = (), unit: str | None = None
    ) -> Scale:
        """Fit the bulk of some values, and all of ``shown``."""
        ends = [*np.quantile(values[np.isfinite(values)], [0.002, 0.998]), *shown]
        middle, span = (max(ends) + min(ends)) / 2, max(ends) - min(ends)
        span = span or abs(middle) * 1e-6 or 1.0
        step = 10.0 ** math.floor(math.log10(span))
        offset = step * round(middle / step) if span < 0.05 * abs(middle) else 0.0
        largest = abs(middle - offset) + span / 2
        exponent = 0 if 0.02 < largest < 1.5e3 else 3 * math.floor(math.log10(largest * 2) / 3)
        unit = UNITS.get(name, "") if unit is None else unit
        text = word(name)
        if offset:
            text += f"\n{'−' if offset > 0 else '+'} {rounded(abs(offset), 11 * step)}"
            text += f" {unit}" if exponent and unit else ""
        label = titled(text, f"{power_of_ten(exponent)} {unit}".strip() if exponent else unit)
        return cls(offset, 10.0**exponent, middle - 0.55 * span, middle + 0.55 * span, label)

    def __call__(self, values: Any) -> Any:
        """Convert values to what is drawn."""
        return (values - self.offset) / self.unit

    @property
    def limits(self) -> tuple[float, float]:
        """The ends of the axis, as drawn."""
        return self(self.low), self(self.high)

    def apply(self, axes: Axes, which: Literal["x", "y"], ticks: int = 4) -> None:
        """Give an axis these limits and this label."""
        axis = axes.xaxis if which == "x" else axes.yaxis
        axes.set(**{f"{which}lim": self.limits})
        axis.set_label_text(self.label, fontsize=9)
        axis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10], min_n_ticks=2))


def density(axes: Axes, scale: Scale, values: np.ndarray) -> float:
    """Draw a histogram of unit area with no vertical axis, and return its height."""
    bins = int(np.clip(np.sqrt(len(values)), 8, 45))
    counts, edges = np.histogram(scale(values), bins, scale.limits)
    heights = counts / len(values) / np.diff(edges)
    axes.stairs(heights, edges, fill=True, color=BLUE, alpha=0.45, label="posterior")
    axes.set(yticks=[], ylim=(0, 1.1 * heights.max()))
    axes.spines["left"].set_visible(False)
    return float(heights.max())
