"""A kind of source's prior, in the coordinates that chains move in.

A *position* has one coordinate for each of the waveform's shape parameters, chosen to straighten
the posterior's ridges: ln(chirp mass); eta, bent near equal masses; the spins' combination in the
leading spin-orbit term, and their weighted difference; the time, or the mean frequency and its
drift, as LISA receives them; and the longitude and sin(latitude) in LISA's own frame at that time.
Moving to LISA's time and frequency changes volumes by at most 1e-4, which is neglected.

A narrow prior would be a thin curved sheet in those coordinates, along which no chain can move. A
parameter with such a prior is therefore a coordinate itself, and so is any sky but the whole.
"""

import functools
import math
from collections.abc import Mapping

import numpy as np

from hpcmbh.compiled import Pointer, Struct, inline, internal, jit, pointer, sincos
from hpcmbh.likelihood.grid import Grid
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
    INITIAL_POSITION,
    LATITUDE,
    LONGITUDE,
    SHAPE_NAMES,
    Waveform,
)

# Whether the coordinates are the chirp mass, the spins' combinations, the time as LISA receives it,
# the frequency and its drift likewise, and the sky in LISA's frame.
_STRAIGHTENINGS = ("chirps", "spins", "delays", "shifts", "drifts", "turns")
SPACE = np.dtype(
    [
        *((name, "i8") for name in ("dimension", "channels", "total_mass", "has_eta", "merges")),
        *((name, "i8") for name in (*_STRAIGHTENINGS, "prepare", "follow", "evaluate")),
        *((name, "f8") for name in ("start", "end", "log_volume")),
        ("slots", "i8", len(SHAPE_NAMES)),
        *((name, "f8", len(SHAPE_NAMES)) for name in ("low", "high", "shape")),
        ("settings", "f8", 8),
    ]
)
"""``low`` and ``high`` bound, slot by slot, the variables in which the prior is uniform."""

_TILT = math.sqrt(3) / 2
_TAU = 2 * math.pi
# Ridges are straight in eta, but its prior diverges at equal masses, where chains would stick. With
# the asymmetry delta = sqrt(1 - 4 eta), they move in eta - _BEND delta / 4, whose prior is finite.
_BEND = 0.1
# A prior is narrow if it spans under this share of what straightening adds to its parameter. A
# step along a wider sheet stays inside it often enough for the learned proposals to follow.
_NARROW = 0.05
# A position that is moved into the prior is put this share of the range inside its edge.
_INSET = 1e-6
_WHOLE_SKY = {"ecliptic_longitude": (0, _TAU), "ecliptic_latitude": (-math.pi / 2, math.pi / 2)}


class Space:
    """The prior of one waveform on one grid. ``prior`` holds a job's ranges, by name.

    With ``straight``, the coordinates are those of a wide prior. They then serve only for geometry.
    """

    def __init__(
        self,
        waveform: Waveform,
        prior: Mapping[str, tuple[float, float]],
        grid: Grid,
        straight: bool = False,
    ) -> None:
        self.waveform, self.prior, self.grid = waveform, prior, grid
        self.slots = sorted(SHAPE_NAMES.index(name) for name in waveform.shape_names)
        self.dimension = len(self.slots)
        low, high = prior[waveform.scale_name]
        self.scale = (low, high) if waveform.scale_name == "amplitude" else (1 / high, 1 / low)
        named = {**_WHOLE_SKY, **prior}
        named["symmetric_mass_ratio"] = prior.get("mass_ratio", (0, 1))
        if "total_mass" in prior:
            named["chirp_mass"] = tuple(np.log(prior["total_mass"]))
        named["ecliptic_latitude"] = tuple(np.sin(named["ecliptic_latitude"]))
        ranges = np.array([named[SHAPE_NAMES[slot]] for slot in self.slots], float)

        self.record = np.zeros(1, SPACE)
        record = self.record[0]
        record["dimension"], record["channels"] = self.dimension, grid.channels
        record["total_mass"] = "total_mass" in prior
        record["has_eta"], record["merges"] = ETA in self.slots, COALESCENCE_TIME in self.slots
        record["prepare"], record["follow"], record["evaluate"] = waveform.addresses
        spans = dict(zip(self.slots, np.diff(ranges)[:, 0], strict=True))
        self._straighten(dict.fromkeys(spans, math.inf) if straight else spans)
        record["start"], record["end"] = grid.start, grid.end
        record["slots"][: self.dimension] = self.slots
        record["low"][self.slots], record["high"][self.slots] = ranges.T
        record["log_volume"] = np.log(np.diff(ranges)).sum()
        record["settings"][: len(grid.settings)] = grid.settings

        self.periods = np.zeros(self.dimension)
        self.periods[-2] = _TAU
        self.widths = np.ptp(self.draw(np.random.default_rng(0), 200), axis=0)
        self.widths[-2] = min(self.widths[-2], spans[LONGITUDE])  # it may lie across zero

    def _straighten(self, spans: Mapping[int, float]) -> None:
        """Choose the coordinates, given the prior's span in each slot."""
        record, grid = self.record[0], self.grid
        wide = {slot: spans.get(slot, math.inf) / _NARROW for slot in range(len(SHAPE_NAMES))}
        doppler = AU_SECONDS * _TAU / YEAR * self.prior.get("frequency", (0, 0))[1]
        drift = np.ptp(self.prior.get("frequency_derivative", 0)) * abs(grid.start + grid.end) / 2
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
        _from_unit_rows(self.record, positions)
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
        _decode_rows(self.record, np.ascontiguousarray(positions), shapes, log_priors)
        return shapes, log_priors

    def source(self, position: np.ndarray, amplitudes: np.ndarray) -> Source:
        """Return the source at a position, or many at rows of positions."""
        shapes = self.inspect(np.atleast_2d(position)[:, : self.dimension])[0]
        return Source(self.waveform, shapes if position.ndim > 1 else shapes[0], amplitudes)

    def allows_scale(self, source: Source) -> np.ndarray:
        """Return whether a source's amplitude, or distance, is within the prior."""
        return (source.scale >= self.scale[0]) & (source.scale <= self.scale[1])

    def position(self, shape: np.ndarray) -> np.ndarray:
        """Return the position of a shape."""
        position = np.zeros(self.dimension)
        self.record["shape"][0] = shape
        _encode_row(self.record, position)
        return position

    @functools.cached_property
    def _straight(self) -> "Space":
        return Space(self.waveform, self.prior, self.grid, straight=True)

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


@inline
def _orbit_angle(space: Struct, time: float) -> float:
    """Return LISA's ecliptic longitude at the time when it hears most of a source."""
    heard = (
        min(max(time, space.start), space.end) if space.merges else (space.start + space.end) / 2
    )
    return float(_TAU / YEAR * heard + space.settings[INITIAL_POSITION])


@inline
def _doppler(space: Struct, along: float) -> float:
    """Return the mean Doppler factor over the data, given the direction's part along the orbit."""
    span = space.end - space.start
    return float(1 + 2 * AU_SECONDS * along * sincos(math.pi / YEAR * span)[0] / span)


@inline
def _doppler_drift(space: Struct, outward: float) -> float:
    """Return the Doppler factor's mean slope over the data, in 1/s, for a waveform that drifts."""
    if not space.drifts:
        return 0.0
    x = math.pi / YEAR * (space.end - space.start)
    sine, cosine = sincos(x)
    # The share of the orbit's curvature that a least-squares parabola keeps.
    share = 15 * ((3 - x * x) * sine - 3 * x * cosine) / x**5 if x > 0.1 else 1.0
    return float(-AU_SECONDS * (_TAU / YEAR) ** 2 * outward * share)


@inline
def _asymmetry(eta: float) -> float:
    return math.sqrt(max(1 - 4 * eta, 0.0))


@inline
def _spin_weight(eta: float) -> float:
    """The mean spin's weight in the phase at 1.5PN. Half the spins' difference has delta."""
    return 1 - 76 / 113 * eta


@internal
def decode(space: Struct, position: Pointer) -> None:
    """Set ``space.shape`` from a position."""
    shape = space.shape
    for i in range(space.dimension):
        shape[space.slots[i]] = position[i]
    if space.has_eta:
        delta = math.sqrt(_BEND**2 / 4 + max(1 - 4 * position[ETA], 0.0)) - _BEND / 2
        shape[ETA] = (1 - delta * delta) / 4
        if space.spins:
            difference = position[CHI_2] / (delta + _BEND)
            mean = (position[CHI_1] - delta * difference) / _spin_weight(shape[ETA])
            shape[CHI_1], shape[CHI_2] = mean + difference, mean - difference
    angle = _orbit_angle(space, shape[COALESCENCE_TIME])
    up = min(max(shape[LATITUDE], -1.0), 1.0)
    sine, cosine = sincos(shape[LONGITUDE] - angle)
    flat = math.sqrt(1 - up * up)
    along, outward, north, longitude = flat * sine, flat * cosine, up, shape[LONGITUDE]
    if space.turns:
        outward, north = 0.5 * outward - _TILT * up, _TILT * outward + 0.5 * up
        longitude = angle + math.atan2(along, outward)
    shape[LATITUDE] = math.asin(min(max(north, -1.0), 1.0))
    shape[LONGITUDE] = longitude - _TAU * math.floor(longitude / _TAU)
    if space.merges:
        shape[CHIRP_MASS] = math.exp(position[0]) * (1.0 if space.chirps else shape[ETA] ** 0.6)
        shape[COALESCENCE_TIME] += space.delays * AU_SECONDS * outward
        return
    shape[FREQUENCY_DERIVATIVE] -= position[0] * _doppler_drift(space, outward)
    if space.shifts:
        drift = shape[FREQUENCY_DERIVATIVE] * (space.start + space.end) / 2
        shape[FREQUENCY] = position[0] / _doppler(space, along) - drift


@internal
def _encode(space: Struct, position: Pointer) -> None:
    """Set a position from ``space.shape``."""
    shape = space.shape
    north, flat = math.sin(shape[LATITUDE]), math.cos(shape[LATITUDE])
    arrival = shape[COALESCENCE_TIME]
    for _ in range(4):
        angle = _orbit_angle(space, arrival)
        along, outward = sincos(shape[LONGITUDE] - angle)
        along, outward = flat * along, flat * outward
        arrival = shape[COALESCENCE_TIME] - space.delays * AU_SECONDS * outward
    for i in range(space.dimension):
        position[i] = arrival if space.slots[i] == COALESCENCE_TIME else shape[space.slots[i]]
    if space.has_eta:
        delta = _asymmetry(shape[ETA])
        position[ETA] -= _BEND * delta / 4
        if space.spins:
            mean, difference = (shape[CHI_1] + shape[CHI_2]) / 2, (shape[CHI_1] - shape[CHI_2]) / 2
            position[CHI_1] = _spin_weight(shape[ETA]) * mean + delta * difference
            position[CHI_2] = (delta + _BEND) * difference
    if space.merges:
        position[0] = math.log(shape[CHIRP_MASS] / (1.0 if space.chirps else shape[ETA] ** 0.6))
    else:
        if space.shifts:
            drift = shape[FREQUENCY_DERIVATIVE] * (space.start + space.end) / 2
            position[0] = (shape[FREQUENCY] + drift) * _doppler(space, along)
        if space.drifts:
            position[1] += position[0] * _doppler_drift(space, outward)
    longitude = shape[LONGITUDE]
    if space.turns:
        longitude = angle + math.atan2(along, 0.5 * outward + _TILT * north)
        north = min(max(0.5 * north - _TILT * outward, -1.0), 1.0)
    position[space.dimension - 2] = longitude - _TAU * math.floor(longitude / _TAU)
    position[space.dimension - 1] = north


@internal
def from_unit(space: Struct, position: Pointer) -> None:
    """Turn uniform numbers into a position drawn from the prior, in place."""
    shape = space.shape
    for i in range(space.dimension):
        slot = space.slots[i]
        shape[slot] = space.low[slot] + (space.high[slot] - space.low[slot]) * position[i]
    shape[ETA] = shape[ETA] / (1 + shape[ETA]) ** 2 if space.has_eta else 0.25
    if space.total_mass:
        shape[CHIRP_MASS] = math.exp(shape[CHIRP_MASS]) * shape[ETA] ** 0.6
    shape[LATITUDE] = math.asin(shape[LATITUDE])
    _encode(space, position)


@internal
def log_prior(space: Struct, position: Pointer) -> float:
    """Return ln of the prior's density at a position, which is decoded on the way."""
    decode(space, position)
    shape, density = space.shape, 1.0
    eta = shape[ETA] if space.has_eta else 0.25
    if not (0 < eta < 0.25 or not space.has_eta) or abs(position[space.dimension - 1]) > 1:
        return -math.inf
    delta = _asymmetry(eta)
    if space.spins:
        density = 2 / (_spin_weight(eta) * (delta + _BEND))
    for i in range(space.dimension - 2 * space.turns):  # LISA's frame serves only the whole sky
        slot = space.slots[i]
        value = shape[slot]
        if slot == CHIRP_MASS and space.total_mass:
            value = position[0] - space.chirps * 0.6 * math.log(eta)
        elif slot == CHIRP_MASS:
            density *= value
        elif slot == ETA:
            value = 4 * eta / (1 + delta) ** 2
            density *= 2 * (1 + value) ** 2 / (2 * delta + _BEND)
        elif slot == LATITUDE:
            value = position[i]
        elif slot == LONGITUDE:
            value -= _TAU * math.floor((value - space.low[slot]) / _TAU)
        if not space.low[slot] <= value <= space.high[slot]:
            return -math.inf
    return float(math.log(density) - space.log_volume)


@jit
def _decode_rows(
    space: np.ndarray, positions: np.ndarray, shapes: np.ndarray, log_priors: np.ndarray
) -> None:
    for row in range(len(positions)):
        log_priors[row] = log_prior(space[0], pointer(positions[row], 0))
        for slot in range(shapes.shape[1]):
            shapes[row, slot] = space[0].shape[slot]


@jit
def _from_unit_rows(space: np.ndarray, positions: np.ndarray) -> None:
    for row in range(len(positions)):
        from_unit(space[0], pointer(positions[row], 0))


@jit
def _encode_row(space: np.ndarray, position: np.ndarray) -> None:
    _encode(space[0], pointer(position, 0))
