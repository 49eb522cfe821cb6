"""Estimate the noise's power spectral density from the data, signals and all (docs/lisa.md)."""

from typing import NamedTuple

import numpy as np
import scipy

from hpcmbh.data.noise_estimate_bands import FOREGROUND, FULL_BINS, Bands, measure_bands
from hpcmbh.data.stream import Stream
from hpcmbh.errors import InputError
from hpcmbh.physics.constants import DAY, SPEED_OF_LIGHT
from hpcmbh.physics.noise import LISA_ARM_LENGTH, TDI_CURVES, noise_psd, tdi_transfer

_FEWEST_SAMPLES = 512
_RESOLUTION = 2e-5  # Hz
_KNOT_SPACING = 0.12  # in ln f
_OUTLIER = 4.0  # standard deviations above the smooth curve at which a band holds a line
_NULL_WIDTH = 1e-3  # Hz
_BELOW_NULLS = 5e-5, 2.5e-2  # Hz; where curves are compared


class NoiseEstimate(NamedTuple):
    """A one-sided PSD in 1/Hz, the same for every channel, to be interpolated in log-log."""

    frequencies: np.ndarray
    psd: np.ndarray

    def at(self, frequencies: np.ndarray) -> np.ndarray:
        """Interpolate the table, holding its end values beyond it."""
        logs = np.log(np.maximum(frequencies, self.frequencies[0]))
        return np.asarray(np.exp(np.interp(logs, np.log(self.frequencies), np.log(self.psd))))


def estimate_noise(
    stream: Stream,
    *,
    around: float | None = None,
    span: float = 30 * DAY,
    lines: bool = True,
    resolution: float = _RESOLUTION,
) -> NoiseEstimate:
    """Return a smooth curve through the noise, raised over galactic lines and the TDI nulls.

    With ``around``, a time in s, only the nearest ``span`` seconds are used. A line is spread over
    some ``resolution`` Hz, so the whitening filter lasts about 1 / ``resolution``. Pass
    ``lines=False`` when the lines are themselves to be fitted: the curve then passes under them.
    """
    if around is not None:
        stream = stream.around(around, span)
    return smooth_and_raised(stream, resolution)[lines]


def smooth_and_raised(
    stream: Stream, resolution: float = _RESOLUTION
) -> tuple[NoiseEstimate, NoiseEstimate]:
    """Return `estimate_noise` of a whole stream, without and with its lines."""
    if stream.size < _FEWEST_SAMPLES:
        raise InputError(
            f"{stream.size} samples are too few to estimate the noise, which takes "
            f"{_FEWEST_SAMPLES}; name a noise curve or a PSD file"
        )
    bands = measure_bands(stream, resolution)
    if not np.all(bands.levels > 0):
        raise InputError("the data hold no noise to estimate; name a noise curve or a PSD file")
    generation = None
    if stream.channels == ("A", "E"):
        rough = NoiseEstimate(bands.frequencies, bands.levels)
        generation = tdi_generation_of(rough) or stream.tdi_generation
    smooth = _smooth_curve(bands, generation, 1 / stream.duration, 0.5 / stream.cadence)
    return smooth, _raise_lines(smooth, bands)


def tdi_generation_of(estimate: NoiseEstimate) -> int | None:
    """Tell from the shape of the noise in A and E which TDI made it; None if neither fits.

    The generations differ by f^2 at low frequencies, so the noise's level does not matter.
    """
    f = _comparable(estimate)
    f = f[(f < FOREGROUND[0]) | (f > FOREGROUND[1])]
    if len(f) < 8:
        return None
    first, second = (
        min(
            np.std(np.log(estimate.at(f) / noise_psd(curve, f, tdi_generation=generation)))
            for curve in TDI_CURVES
        )
        for generation in (1, 2)
    )
    best, other = sorted([first, second])
    if best > 1 or other < 1.5 * best:
        return None
    return 1 if first < second else 2


def _comparable(estimate: NoiseEstimate) -> np.ndarray:
    """Return eight frequencies an octave, where the data say enough and there is no null."""
    f = np.geomspace(_BELOW_NULLS[0], _BELOW_NULLS[1], 73)
    return np.asarray(f[(f >= estimate.frequencies[0]) & (f <= estimate.frequencies[-1])])


def _nearness_to_null(f: np.ndarray, generation: int | None) -> np.ndarray:
    """Return a bump that is 1 at each TDI null and fades within a few mHz."""
    if generation is None:
        return np.zeros_like(f)
    period = SPEED_OF_LIGHT / (2 * LISA_ARM_LENGTH * generation)
    distance = f - period * np.maximum(np.round(f / period), 1)
    return np.asarray(np.exp(-0.5 * (distance / _NULL_WIDTH) ** 2))


def _expected_shape(f: np.ndarray, generation: int | None) -> np.ndarray:
    """Return the curve to which a smooth correction is fitted, with its nulls filled in.

    Signal and noise both vanish at a null, where the least fault in either model would dominate.
    """
    if generation is None:
        return np.ones_like(f)
    untransferred = noise_psd("sangria", f) / tdi_transfer(f, 1)
    filled = tdi_transfer(f, generation) + _nearness_to_null(f, generation)
    return np.asarray(untransferred * filled)


def _smooth_curve(
    bands: Bands, generation: int | None, lowest: float, highest: float
) -> NoiseEstimate:
    usable = _nearness_to_null(bands.frequencies, generation) < 1e-4
    f, levels, counts = bands.frequencies[usable], bands.levels[usable], bands.counts[usable]
    # The logarithm of a mean of exponential variables has a known bias and variance.
    bias, variance = (
        scipy.special.digamma(counts) - np.log(counts),
        scipy.special.polygamma(1, counts),
    )
    spline = _fit_spline(
        np.log(f), np.log(levels / _expected_shape(f, generation)) - bias, variance
    )

    grid = np.geomspace(lowest, highest, 400)
    if generation is not None:
        grid = np.union1d(grid[grid < 1e-2], np.r_[np.arange(1e-2, highest, 2.5e-4), highest])
    inside = np.clip(np.log(grid), *np.log(f[[0, -1]]))
    # Below the first band, the noise is taken to go on rising but never to fall.
    rise = min(spline(inside[0], nu=1), 0) * np.minimum(np.log(grid) - inside, 0)
    return NoiseEstimate(grid, np.exp(spline(inside) + rise) * _expected_shape(grid, generation))


def _fit_spline(x: np.ndarray, y: np.ndarray, variance: np.ndarray) -> scipy.interpolate.BSpline:
    """Fit a penalised spline, as stiff as the evidence allows, that ignores points far above it."""
    intervals = int((x[-1] - x[0]) / _KNOT_SPACING) + 1
    knots = x[0] + _KNOT_SPACING * np.arange(-3, intervals + 4)
    design = scipy.interpolate.BSpline.design_matrix(x, knots, 3).toarray()
    bends = np.diff(np.eye(design.shape[1]), 2, axis=0)
    stiffnesses = np.geomspace(1e1, 1e7, 13)
    penalties = stiffnesses[:, None, None] * (bends.T @ bends)
    kept = np.ones(len(x), dtype=bool)
    for _ in range(20):
        weighted = design.T * (kept / variance)
        precisions, projection = weighted @ design + penalties, weighted @ y
        fits = np.linalg.solve(precisions, projection)
        evidence = fits @ projection - np.linalg.slogdet(precisions)[1]
        fit = fits[np.argmax(evidence + len(bends) * np.log(stiffnesses))]
        previous, kept = kept, y - design @ fit < _OUTLIER * np.sqrt(variance)
        if np.array_equal(previous, kept):
            break
    return scipy.interpolate.BSpline(knots, fit, 3)


def _raise_lines(smooth: NoiseEstimate, bands: Bands) -> NoiseEstimate:
    """Lift the curve to the measured level wherever that is clearly higher, and beside it."""
    excess = np.log(bands.levels / smooth.at(bands.frequencies))
    # A narrow band has too few pixels to tell a line from a loud chirp.
    is_line = (excess > _OUTLIER / np.sqrt(bands.counts)) & (bands.bins >= FULL_BINS)
    near_line = np.convolve(is_line, np.ones(3), "same") > 0
    excess = np.where(near_line, np.maximum(excess, 0), 0)
    changed = np.convolve(excess, np.ones(3), "same") > 0
    grid = np.union1d(smooth.frequencies, bands.frequencies[changed])
    lift = np.interp(grid, bands.frequencies, excess, left=0)
    return NoiseEstimate(grid, smooth.at(grid) * np.exp(lift))
