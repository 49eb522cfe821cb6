"""The dense grid: how series and signals become windowed spectra, with nothing approximated."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hpcmbh.compiled import jit, sincos
from hpcmbh.data.stream import clearance
from hpcmbh.likelihood.fourier import fast_length, padded_irfft, padded_rfft, plan
from hpcmbh.likelihood.multiband import fill_spectrum
from hpcmbh.likelihood.tiling import INWARD_CYCLES
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import AXIS_END, COALESCENCE_TIME

_CLEARANCE = 6.0
PIECE = 1 << 15
"""The bins in each of `Grid.pieces`. A source's then fill about a processor's second cache."""


def sine_ramp(distance: np.ndarray) -> np.ndarray:
    """Rise as sin^2 from 0 at or below a distance of 0, to 1 at or above 1."""
    return np.asarray(np.sin(np.pi / 2 * np.clip(distance, 0, 1)) ** 2)


@jit
def _phasors(angles: np.ndarray) -> np.ndarray:
    """Return exp(i angles). NumPy's complex exponential is not vectorised."""
    out = np.empty(len(angles), np.complex128)
    for j in range(len(angles)):
        sine, cosine = sincos(angles[j])
        out[j] = complex(cosine, sine)
    return out


@dataclass(frozen=True, eq=False)
class Grid:
    """Where an observation's samples are, how its ends are faded, and which frequencies count.

    Data and templates are both multiplied by sin^2 ramps of ``ramp`` seconds, since an abrupt
    edge leaks into the quiet part of the band and makes false signal-to-noise. A *spectrum* is
    ``cadence * rfft(window * series)``, zero-padded to ``length``, at the ``frequencies`` within
    ``band`` (Hz). ``settings`` is what waveforms are told of the observation. The window
    is zero in each of the `Stream.gaps`, and has the same ramps beside it as at the two ends.

    Red noise would leak through a short ramp. So the window may act on the series' ``differences``
    of some order, which are nearly white, and whose filter is then divided out of the spectrum.
    """

    start: float
    cadence: float
    size: int
    channels: int
    ramp: float
    band: tuple[float, float]
    settings: np.ndarray
    least_length: int = 0
    differences: int = 0
    gaps: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))

    @property
    def end(self) -> float:
        """The time one cadence after the last sample."""
        return self.start + self.size * self.cadence

    @functools.cached_property
    def length(self) -> int:
        """The length of the transform."""
        return fast_length(max(self.size, self.least_length))

    @functools.cached_property
    def times(self) -> np.ndarray:
        """The time of each sample."""
        return self.start + self.cadence * np.arange(self.size)

    @functools.cached_property
    def bins(self) -> slice:
        """The bins of the transform that lie in the band."""
        low, high = np.array(self.band) * self.length * self.cadence
        return slice(int(np.ceil(low)), int(min(np.ceil(high), self.length // 2 + 1)))

    @functools.cached_property
    def frequencies(self) -> np.ndarray:
        """The frequency of each bin of a spectrum."""
        return np.arange(self.bins.start, self.bins.stop) / (self.length * self.cadence)

    @functools.cached_property
    def window(self) -> np.ndarray:
        """The window at each sample."""
        return self.window_at(self.times)

    @functools.cached_property
    def exposure(self) -> np.ndarray:
        """The sum of the squared window over the samples before each one, and then over all."""
        return np.concatenate([[0], np.cumsum(self.window**2)])

    def window_at(self, times: np.ndarray) -> np.ndarray:
        """Return the window at any times. It is zero outside the data."""
        inside = clearance(times, self.start, self.end, self.gaps)
        if not self.ramp:
            return np.asarray((inside >= 0) & (times < self.end), float)
        return sine_ramp(inside / self.ramp)

    def window_power(self, times: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
        """Return the squared window as a chirp feels it by stationary phase (`INWARD_CYCLES`)."""
        reach = INWARD_CYCLES / frequencies
        return np.asarray(
            np.maximum(self.window_at(times - reach), self.window_at(times + reach)) ** 2
        )

    def filter(self, frequencies: np.ndarray) -> np.ndarray | float:
        """Return what taking the ``differences`` multiplies a spectrum by."""
        if not self.differences:
            return 1.0
        return np.asarray((-np.expm1(-2j * np.pi * self.cadence * frequencies)) ** self.differences)

    @functools.cached_property
    def _gain(self) -> np.ndarray | float:
        return 1 / self.filter(self.frequencies)

    def transform(self, series: np.ndarray | list[np.ndarray]) -> np.ndarray:
        """Return the spectrum of each row of ``series``."""
        out = np.empty((len(series), len(self.frequencies)), complex)
        for row, spectrum in zip(series, out, strict=True):
            if self.differences:
                row = np.pad(np.diff(row, self.differences), (self.differences, 0))
            whole = padded_rfft(row * self.window, self.length)
            np.multiply(whole[self.bins], self.cadence * self._gain, out=spectrum)
        return out

    def adjoint(self, spectra: np.ndarray) -> np.ndarray:
        """Return the series g with sum(g h) = 2 df Re sum(conj(spectra) transform(h)) for any h."""
        rows = spectra * np.conj(self._gain)
        series = np.array(
            [padded_irfft(r, self.bins.start, self.length)[: self.size] for r in rows]
        )
        series *= self.window
        series[:, : self.differences] = 0
        for _ in range(self.differences):
            series = -np.diff(series, append=0)
        return series

    def spectrum(self, source: Source) -> np.ndarray:
        """Return a source's spectrum in each channel."""
        if source.waveform.axis == "time":
            return self.transform(self.series([source]))
        return self.low_spectrum(source, self.edge_frequency(source), len(self.frequencies))

    def pieces(self, sources: Sequence[Source]) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield some bins at a time, with every source's spectrum there, until all have ended.

        Frequency-domain sources are then never held whole.
        """
        total, heads, ends = len(self.frequencies), [], []
        for source in sources:
            if source.waveform.axis == "time":
                heads.append(self.spectrum(source))
                ends.append(total)
                continue
            split = self.edge_frequency(source)
            touched = int(np.searchsorted(self.frequencies, self.edge_reach(split)))
            heads.append(self.low_spectrum(source, split, touched))
            ends.append(max(self._bins_within(source, self.frequencies), touched))
        for first in range(0, max(ends, default=0), PIECE):
            band = slice(first, min(first + PIECE, total))
            values = np.zeros((len(sources), self.channels, band.stop - first), complex)
            for source, head, end, own in zip(sources, heads, ends, values, strict=True):
                if head.shape[1] < (stop := min(band.stop, end)) and first < stop:
                    self._fill(source, self.frequencies[first:stop], own)
                own[:, : max(head.shape[1] - first, 0)] = head[:, band]
            yield band, values

    def series(self, sources: list[Source]) -> np.ndarray:
        """Return the sum of some sources at each sample, without the window."""
        total = np.zeros((self.channels, self.size))
        spectral = [own for s in sources if s.waveform.axis == "frequency" for own in s.harmonics]
        for source in sources:
            if source.waveform.axis == "time":
                total += source.analytic(self.settings, self.times, self.channels).real
        if spectral:
            wanted = min(self.band[1] * 1.2, 0.5 / self.cadence) * 2 * self.length * self.cadence
            frequencies = np.arange(1, int(wanted)) / (2 * self.length * self.cadence)
            summed = np.zeros((self.channels, len(frequencies)), complex)
            for source in spectral:
                count = max(self._bins_within(source, frequencies), 2)
                summed[:, :count] += self._doubled(source, frequencies[:count])
            summed /= self.cadence
            for row, spectrum in zip(total, summed, strict=True):
                row += padded_irfft(spectrum, 1, 2 * self.length)[: self.size]
        return total

    # A frequency-domain signal began long before the data did, so windowing it takes a round trip
    # through time. Only its lowest frequencies reach an edge, unless it merges near one.

    def _fill(self, source: Source, frequencies: np.ndarray, out: np.ndarray) -> None:
        """Fill a zeroed ``out`` with a frequency-domain source, timed from the data's start."""
        for index, harmonic in enumerate(source.harmonics):
            # Beyond its end may lie a merger that came after the data.
            stop = self._bins_within(harmonic, frequencies)
            own = np.empty((len(out), stop), complex) if index else out[:, :stop]
            fill_spectrum(harmonic, self.settings, frequencies[:stop], self.start, own)
            if index:
                out[:, :stop] += own

    def _bins_within(self, source: Source, frequencies: np.ndarray) -> int:
        """Count the frequencies below a source's end, or below where `_doubled` has faded it."""
        if source.azimuth is not None:
            return max(self._bins_within(own, frequencies) for own in source.harmonics)
        end = source.waveform.coefficients(source.shape, self.settings)[AXIS_END]
        if source.shape[COALESCENCE_TIME] > self.end:
            knots = np.geomspace(self.band[0], max(end, self.band[0]), 100)
            end = knots[self._periods(source, knots) > 1.7].min(initial=end)
        return int(np.searchsorted(frequencies, end, side="right"))

    def carrier(self, source: Source, frequencies: np.ndarray) -> np.ndarray:
        """Return exp(i phase) of a frequency-domain source, without the envelope."""
        phase = source.waveform.rows(source.shape, self.settings, frequencies, 1)[0]
        return _phasors(phase + 2 * np.pi * self.start * frequencies)

    def _arrival(self, source: Source, frequencies: np.ndarray) -> np.ndarray:
        return np.asarray(source.waveform.rows(source.shape, self.settings, frequencies, 2)[1])

    def _periods(self, source: Source, frequencies: np.ndarray) -> np.ndarray:
        return (self._arrival(source, frequencies) - self.start) / (self.length * self.cadence)

    def _doubled(self, source: Source, frequencies: np.ndarray) -> np.ndarray:
        """Return the part of one harmonic that fits a period of twice the padded length."""
        knots = np.geomspace(frequencies[0], frequencies[-1], 100)
        outer = abs(self._periods(source, knots) - 0.5) > 0.8
        faded = frequencies[
            : np.searchsorted(frequencies, knots[outer].max(initial=0) * knots[1] / knots[0]) + 1
        ]
        fade = sine_ramp((1.2 - abs(self._periods(source, faded) - 0.5)) / 0.4)
        values = np.empty((self.channels, len(frequencies)), complex)
        fill_spectrum(source, self.settings, frequencies, self.start, values)
        values[:, : len(faded)] *= fade
        lowest = frequencies[: np.searchsorted(frequencies, self.band[0])]
        values[:, : len(lowest)] *= sine_ramp(2 * lowest / self.band[0] - 0.5)
        return values

    def edge_frequency(self, source: Source) -> float:
        """Return the frequency above which a frequency-domain source stays clear of every ramp."""
        if source.azimuth is not None:
            return max(map(self.edge_frequency, source.harmonics))
        knots = np.geomspace(*self.band, 100)
        knots = knots[: self._bins_within(source, knots) + 2]
        times = self._arrival(source, knots)
        # A frequency is spread over the Fresnel time, sqrt(dt/df), and over many of its periods.
        spread = _CLEARANCE * (np.sqrt(abs(np.gradient(times, knots))) + 1 / knots)
        clear = clearance(times, self.start, self.end, self.gaps) > self.ramp + spread
        return float(knots[~clear].max(initial=knots[0]))

    def edge_reach(self, split: float) -> float:
        """Return the frequency above which the window changes nothing, given `edge_frequency`."""
        # A slow inspiral has little power in any one cycle, so less of its leakage counts.
        return 1.5 * split + float(np.clip(10 * split, 4 / self.ramp, 12 / self.ramp))

    def low_spectrum(
        self, source: Source, split: float, count: int, mixing: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the first bins of a frequency-domain source's spectrum, given `edge_frequency`.

        The rows are the channels, or those complex combinations of them that ``mixing`` has.
        """
        out = np.zeros((self.channels, count), complex)
        self._fill(source, self.frequencies[:count], out)
        trip = _round_trip(self, split)
        size, touched = len(trip.window), len(trip.kept)
        to_time, back = plan("irfft", (size + 1,), complex), plan("rfft", (size,), float)
        first, *others = (self._doubled(own, trip.frequencies) for own in source.harmonics)
        rows = sum(others, first)
        if mixing is not None:
            out, rows = mixing @ out, mixing @ rows
        for row, spectrum in zip(rows, out, strict=True):
            to_time.input_array[:] = 0
            np.multiply(row, trip.sent, out=to_time.input_array[1 : len(row) + 1])
            np.multiply(to_time()[:size], trip.window, out=back.input_array)
            spectrum[:touched] *= trip.kept
            spectrum[:touched] += back()[self.bins][:touched] * trip.gain
        return out


class _RoundTrip(NamedTuple):
    """What a spectrum has ``kept``, and what at finer ``frequencies`` is ``sent`` to time."""

    kept: np.ndarray
    frequencies: np.ndarray
    sent: np.ndarray
    window: np.ndarray
    gain: np.ndarray | float


@functools.lru_cache(maxsize=2)
def _round_trip(grid: Grid, split: float) -> _RoundTrip:
    period, reach = grid.length * grid.cadence, grid.edge_reach(split)
    touched = grid.frequencies[: np.searchsorted(grid.frequencies, reach)]
    top = min(1.5 * split, 1.05 * grid.band[1])
    frequencies = np.arange(1, int(2 * top * period)) / (2 * period)
    size = fast_length(int(2 * (top + reach - 1.5 * split) * period))
    return _RoundTrip(
        1 - _low_part(touched, split),
        frequencies,
        _low_part(frequencies, split) * grid.filter(frequencies),
        grid.window_at(grid.start + period / size * np.arange(size)),
        1 / grid.filter(touched),
    )


def _low_part(frequencies: np.ndarray, split: float) -> np.ndarray:
    """Fall smoothly from 1 at ``split`` to 0 at 1.5 ``split``."""
    return sine_ramp(sine_ramp(3 - 2 * frequencies / split))
