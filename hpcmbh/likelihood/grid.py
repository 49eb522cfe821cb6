"""The dense grid: how series and signals become windowed spectra, with nothing approximated."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hpcmbh.likelihood.fourier import fast_length, padded_irfft, padded_rfft, plan
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import AXIS_END

_CLEARANCE = 6.0
_PIECE = 1 << 13
# A slow inspiral that crosses a short ramp leaks next to nothing past these many times its
# frequency, or past this many Hz.
_LEAK_FACTOR, _LEAK_FREQUENCY = 10, 5.6e-4


def sine_ramp(distance: np.ndarray) -> np.ndarray:
    """Rise as sin^2 from 0 at or below a distance of 0, to 1 at or above 1."""
    return np.asarray(np.sin(np.pi / 2 * np.clip(distance, 0, 1)) ** 2)


@dataclass(frozen=True, eq=False)
class Grid:
    """Where an observation's samples are, how its ends are faded, and which frequencies count.

    Data and templates are both multiplied by sin^2 ramps of ``ramp`` seconds, since an abrupt
    edge leaks into the quiet part of the band and makes false signal-to-noise. A *spectrum* is
    ``cadence * rfft(window * series)``, zero-padded to ``length``, at the ``frequencies`` within
    ``band`` (Hz). ``settings`` is what waveforms are told of the observation.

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

    def window_at(self, times: np.ndarray) -> np.ndarray:
        """Return the window at any times. It is zero outside the data."""
        if not self.ramp:
            return np.asarray((times >= self.start) & (times < self.end), float)
        return sine_ramp(np.minimum(times - self.start, self.end - times) / self.ramp)

    def _filter(self, frequencies: np.ndarray) -> np.ndarray | float:
        if not self.differences:
            return 1.0
        return np.asarray((-np.expm1(-2j * np.pi * self.cadence * frequencies)) ** self.differences)

    @functools.cached_property
    def _gain(self) -> np.ndarray | float:
        return 1 / self._filter(self.frequencies)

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
        for first in range(0, max(ends, default=0), _PIECE):
            band = slice(first, min(first + _PIECE, total))
            values = np.zeros((len(sources), self.channels, band.stop - first), complex)
            for source, head, end, own in zip(sources, heads, ends, values, strict=True):
                if head.shape[1] < band.stop and first < end:
                    own[:] = self.unwindowed(source, self.frequencies[band])
                own[:, : max(head.shape[1] - first, 0)] = head[:, band]
            yield band, values

    def series(self, sources: list[Source]) -> np.ndarray:
        """Return the sum of some sources at each sample, without the window."""
        total = np.zeros((self.channels, self.size))
        spectral = [source for source in sources if source.waveform.axis == "frequency"]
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

    def unwindowed(self, source: Source, frequencies: np.ndarray) -> np.ndarray:
        """Return a frequency-domain source as it is, with time counted from the data's start."""
        return source.analytic(self.settings, frequencies, self.channels, self.start)

    def _bins_within(self, source: Source, frequencies: np.ndarray) -> int:
        end = source.waveform.coefficients(source.shape, self.settings)[AXIS_END]
        return int(np.searchsorted(frequencies, end, side="right"))

    def carrier(self, source: Source, frequencies: np.ndarray) -> np.ndarray:
        """Return exp(i phase) of `unwindowed`, without the envelope."""
        phase = source.waveform.rows(source.shape, self.settings, frequencies, 1)[0]
        return np.asarray(np.exp(1j * (phase + 2 * np.pi * self.start * frequencies)))

    def _arrival(self, source: Source, frequencies: np.ndarray) -> np.ndarray:
        return np.asarray(source.waveform.rows(source.shape, self.settings, frequencies)[1])

    def _doubled(self, source: Source, frequencies: np.ndarray) -> np.ndarray:
        """Return the part of a source that fits a period of twice the padded length."""
        period = self.length * self.cadence
        knots = np.geomspace(frequencies[0], frequencies[-1], 100)
        whole = knots[np.argmax(self._arrival(source, knots) > self.start - 0.3 * period)]
        early = frequencies[: np.searchsorted(frequencies, whole) + 1]
        fade = sine_ramp(((self._arrival(source, early) - self.start) / period + 0.7) / 0.4)
        values = self.unwindowed(source, frequencies)
        values[:, : len(early)] *= fade * sine_ramp(2 * early / self.band[0] - 0.5)
        return values

    def edge_frequency(self, source: Source) -> float:
        """Return the frequency above which a frequency-domain source stays clear of both ramps."""
        knots = np.geomspace(*self.band, 100)
        times = self._arrival(source, knots)
        # A frequency is spread over the Fresnel time, sqrt(dt/df), and over many of its periods.
        spread = _CLEARANCE * (np.sqrt(abs(np.gradient(times, knots))) + 1 / knots)
        clear = (times - spread > self.start + self.ramp) & (times + spread < self.end - self.ramp)
        return float(knots[~clear].max(initial=knots[0]))

    def edge_reach(self, split: float) -> float:
        """Return the frequency above which the window changes nothing, given `edge_frequency`."""
        return 1.5 * split + min(12 / self.ramp, max(_LEAK_FACTOR * split, _LEAK_FREQUENCY))

    def low_spectrum(self, source: Source, split: float, count: int) -> np.ndarray:
        """Return the first bins of a frequency-domain source's spectrum, given `edge_frequency`."""
        period, first = self.length * self.cadence, self.bins.start
        out = np.zeros((self.channels, count), complex)
        stop = min(self._bins_within(source, self.frequencies), count)
        for bins in (slice(i, min(i + 4 * _PIECE, stop)) for i in range(0, stop, 4 * _PIECE)):
            out[:, bins] = self.unwindowed(source, self.frequencies[bins])
        touched = min(int(np.searchsorted(self.frequencies, self.edge_reach(split))), count)
        out[:, :touched] *= 1 - _low_part(self.frequencies[:touched], split)
        top = min(1.5 * split, 1.05 * self.band[1])
        frequencies = np.arange(1, int(2 * top * period)) / (2 * period)
        values = self._doubled(source, frequencies) * _low_part(frequencies, split)
        values *= self._filter(frequencies)
        size = fast_length(int((top + 2.5 * (self.edge_reach(split) - 1.5 * split)) * period))
        gain = 1 / self._filter(self.frequencies[:touched])
        window = self.window_at(self.start + period / size * np.arange(size))
        to_time, back = (plan("ifft", (2 * size,), complex), plan("fft", (size,), complex))
        for row, spectrum in zip(values, out, strict=True):
            to_time.input_array[:] = 0
            to_time.input_array[1 : len(row) + 1] = row
            np.multiply(to_time()[:size], window, out=back.input_array)
            spectrum[:touched] += back()[first : first + touched] * gain
        return out


def _low_part(frequencies: np.ndarray, split: float) -> np.ndarray:
    """Fall smoothly from 1 at ``split`` to 0 at 1.5 ``split``."""
    return sine_ramp(sine_ramp(3 - 2 * frequencies / split))
