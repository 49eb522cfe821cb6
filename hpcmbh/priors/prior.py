"""A kind of source's prior: its density, its draws and its symmetries on the sky."""

import functools
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from hpcmbh.harmonics import MAX_HARMONICS
from hpcmbh.physics.angles import nearest
from hpcmbh.physics.constants import AU_SECONDS, YEAR
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import (
    CHI_1,
    CHI_2,
    CHIRP_MASS,
    COALESCENCE_TIME,
    ETA,
    FREQUENCY,
    FREQUENCY_DERIVATIVE,
    LATITUDE,
    LONGITUDE,
    SHAPE_NAMES,
    Waveform,
)
from hpcmbh.priors.coordinates import PRIOR, decode_rows, encode_row, from_unit_rows

if TYPE_CHECKING:
    from hpcmbh.likelihood.grid import Grid

_TAU = 2 * math.pi
# A prior is narrow if it spans under this share of what straightening adds to its parameter. A
# step along a wider sheet stays inside it often enough for the learned proposals to follow.
_NARROW = 0.05
# A position that is moved into the prior is put this share of the range inside its edge.
_INSET = 1e-6
_WHOLE_SKY = {"ecliptic_longitude": (0, _TAU), "ecliptic_latitude": (-math.pi / 2, math.pi / 2)}


class Prior:
    """The prior of one waveform on one grid. ``ranges`` holds a job's limits, by name.

    With ``straight``, the coordinates are those of a wide prior. They then serve only for geometry.
    """

    def __init__(
        self,
        waveform: Waveform,
        ranges: Mapping[str, tuple[float, float]],
        grid: Grid,
        straight: bool = False,
    ) -> None:
        self.waveform, self.ranges, self.grid = waveform, ranges, grid
        self.slots = sorted(SHAPE_NAMES.index(name) for name in waveform.shape_names)
        self.dimension = len(self.slots)
        low, high = ranges[waveform.scale_name]
        self.scale = (low, high) if waveform.scale_name == "amplitude" else (1 / high, 1 / low)
        named = {**_WHOLE_SKY, **ranges}
        named["symmetric_mass_ratio"] = ranges.get("mass_ratio", (0, 1))
        if "total_mass" in ranges:
            named["chirp_mass"] = tuple(np.log(ranges["total_mass"]))
        named["ecliptic_latitude"] = tuple(np.sin(named["ecliptic_latitude"]))
        limits = np.array([named[SHAPE_NAMES[slot]] for slot in self.slots], float)

        self.record = np.zeros(1, PRIOR)
        record = self.record[0]
        record["dimension"], record["channels"] = self.dimension, grid.channels
        record["total_mass"] = "total_mass" in ranges
        record["has_eta"], record["merges"] = ETA in self.slots, COALESCENCE_TIME in self.slots
        record["harmonics"] = len(waveform.parts)
        for k, part in enumerate(waveform.parts[:MAX_HARMONICS]):
            record["prepare"][k], record["follow"][k], record["evaluate"][k] = part.addresses
        spans = dict(zip(self.slots, np.diff(limits)[:, 0], strict=True))
        self._straighten(dict.fromkeys(spans, math.inf) if straight else spans)
        record["start"], record["end"] = grid.start, grid.end
        record["slots"][: self.dimension] = self.slots
        record["low"][self.slots], record["high"][self.slots] = limits.T
        record["log_volume"] = np.log(np.diff(limits)).sum()
        record["settings"][: len(grid.settings)] = grid.settings

        self.periods = np.zeros(self.dimension)
        self.periods[-2] = _TAU
        self.widths = np.ptp(self.draw(np.random.default_rng(0), 200), axis=0)
        self.widths[-2] = min(self.widths[-2], spans[LONGITUDE])  # it may lie across zero

    def _straighten(self, spans: Mapping[int, float]) -> None:
        """Choose the coordinates, given the prior's span in each slot."""
        record, grid = self.record[0], self.grid
        wide = {slot: spans.get(slot, math.inf) / _NARROW for slot in range(len(SHAPE_NAMES))}
        doppler = AU_SECONDS * _TAU / YEAR * self.ranges.get("frequency", (0, 0))[1]
        drift = np.ptp(self.ranges.get("frequency_derivative", 0)) * abs(grid.start + grid.end) / 2
        # ln(chirp mass / total mass) spans about 1 in the default prior, and a spin 2.
        record["chirps"] = not record["total_mass"] or wide[CHIRP_MASS] > 1
        spinning = {CHIRP_MASS, ETA, CHI_1, CHI_2} <= spans.keys()
        record["spins"] = spinning and min(wide[CHI_1], wide[CHI_2]) > 2
        record["delays"] = wide[COALESCENCE_TIME] > 2 * AU_SECONDS
        record["shifts"] = wide[FREQUENCY] > 2 * doppler + drift
        record["drifts"] = spans.get(FREQUENCY_DERIVATIVE, 0) > doppler * _TAU / YEAR
        # LISA's frame turns with the merger's time, so it would make any part of the sky a helix.
        record["turns"] = spans[LONGITUDE] * spans[LATITUDE] > 2 * _TAU * (1 - _INSET)

    def index(self, slot: int) -> int:
        """Return which coordinate stands for a slot of the shape."""
        return self.slots.index(slot)

    def from_unit(self, unit: np.ndarray) -> np.ndarray:
        """Map rows of uniform numbers to positions drawn from the prior."""
        positions = np.array(unit, float, order="C")
        from_unit_rows(self.record, positions)
        return positions

    def to_unit(self, shapes: np.ndarray) -> np.ndarray:
        """Return where rows of shapes are in each of the prior's ranges, which run from 0 to 1."""
        record, values = self.record[0], np.array(shapes, float)
        low, high = record["low"], record["high"]
        eta = np.clip(values[:, ETA], 1e-12, 0.25)
        if record["total_mass"]:
            values[:, CHIRP_MASS] = np.log(values[:, CHIRP_MASS] * eta**-0.6)
        values[:, ETA] = 4 * eta / (1 + np.sqrt(1 - 4 * eta)) ** 2
        values[:, LONGITUDE] = nearest(values[:, LONGITUDE], (low + high)[LONGITUDE] / 2, _TAU)
        values[:, LATITUDE] = np.sin(values[:, LATITUDE])
        return np.asarray((values - low)[:, self.slots] / (high - low)[self.slots])

    def confined(self, positions: np.ndarray) -> np.ndarray:
        """Return rows of positions, with any parameter that is outside the prior on its edge."""
        shapes, log_priors = self.inspect(positions)
        positions, outside = positions.copy(), ~np.isfinite(log_priors)
        if outside.any():
            unit = np.clip(self.to_unit(shapes[outside]), _INSET, 1 - _INSET)
            positions[outside] = self.from_unit(unit)
        return positions

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Draw positions from the prior."""
        return self.from_unit(rng.random((count, self.dimension)))

    def draw_source(self, rng: np.random.Generator) -> Source:
        """Draw a whole source from the prior."""
        source = self.source(self.draw(rng, 1)[0], np.ones(4))
        low, high = self.scale
        span = (low, high) if self.waveform.scale_name == "amplitude" else (1 / high, 1 / low)
        drawn = {
            self.waveform.scale_name: rng.uniform(*span),
            "inclination": np.arccos(rng.uniform(-1, 1)),
            "psi": rng.uniform(0, np.pi),
            "phase": rng.uniform(0, _TAU),
        }
        return Source.from_parameters(self.waveform, source.parameters() | drawn)

    def inspect(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the shape and the ln prior density of each row of positions."""
        shapes, log_priors = (
            np.empty((len(positions), len(SHAPE_NAMES))),
            np.empty(len(positions)),
        )
        decode_rows(self.record, np.ascontiguousarray(positions), shapes, log_priors)
        return shapes, log_priors

    def source(self, position: np.ndarray, amplitudes: np.ndarray, azimuth: Any = None) -> Source:
        """Return the source at a position, or many at rows of positions."""
        shapes = self.inspect(np.atleast_2d(position)[:, : self.dimension])[0]
        shape = shapes if position.ndim > 1 else shapes[0]
        return Source(
            self.waveform, shape, amplitudes, azimuth if self.waveform.harmonics else None
        )

    def allows_scale(self, source: Source) -> np.ndarray:
        """Return whether a source's amplitude, or distance, is within the prior."""
        return (source.scale >= self.scale[0]) & (source.scale <= self.scale[1])

    def position(self, shape: np.ndarray) -> np.ndarray:
        """Return the position of a shape."""
        position = np.zeros(self.dimension)
        self.record["shape"][0] = shape
        encode_row(self.record, position)
        return position

    @functools.cached_property
    def dominant(self) -> Prior:
        """The same prior, for the (2, 2) harmonic alone."""
        waveform = self.waveform
        return Prior(waveform.parts[0], self.ranges, self.grid) if waveform.harmonics else self

    @functools.cached_property
    def _straight(self) -> Prior:
        return Prior(self.waveform, self.ranges, self.grid, straight=True)

    @property
    def sky_modes(self) -> np.ndarray:
        """The seven other skies that a short signal cannot tell apart, as (sign, shift) pairs.

        They are quarter turns about LISA's axis, with or without a reflection in its plane.
        Counting the source's own as 0, mode 4 s + j has j quarter turns and s reflections. In
        ecliptic coordinates they have no such form, and there are none.
        """
        modes = np.zeros((8, 2, self.dimension))
        modes[:, 0] = 1
        modes[4:, 0, -1] = -1
        modes[:, 1, -2] = np.arange(8) % 4 * np.pi / 2
        return modes[1:] if self.record[0]["turns"] else modes[:0]

    def twins(self, shape: np.ndarray) -> np.ndarray:
        """Return a shape, and its shapes in the other sky modes, which may be outside the prior."""
        signs, shifts = self._straight.sky_modes.transpose(1, 0, 2)
        others = self._straight.inspect(signs * self._straight.position(shape) + shifts)[0]
        return np.vstack([shape, others])

    def sky_mode_of(self, shapes: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """Return the number of the sky mode that each shape is in, counting from a reference's."""
        longitude, height = self._straight.position(reference)[-2:]
        longitudes, heights = np.array([self._straight.position(own)[-2:] for own in shapes]).T
        turns = np.round((longitudes - longitude) / (np.pi / 2)) % 4
        return np.asarray(turns + 4 * (heights * height < 0), int)
