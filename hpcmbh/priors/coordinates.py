"""The coordinates that chains move in, and the prior's density in them, as compiled kernels.

A *position* has one coordinate for each of the waveform's shape parameters, chosen to straighten
the posterior's ridges: ln(chirp mass); eta, bent near equal masses; the spins' combination in the
leading spin-orbit term, and their weighted difference; the time, or the mean frequency and its
drift, as LISA receives them; and the longitude and sin(latitude) in LISA's own frame at that time.
Moving to LISA's time and frequency changes volumes by at most 1e-4, which is neglected.

A narrow prior would be a thin curved sheet in those coordinates, along which no chain can move. A
parameter with such a prior is therefore a coordinate itself, and so is any sky but the whole.
"""

import math

import numpy as np

from hpcmbh.compiled import Pointer, Struct, inline, internal, jit, pointer, sincos
from hpcmbh.harmonics import MAX_HARMONICS
from hpcmbh.physics.constants import AU_SECONDS, YEAR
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
)

# Whether the coordinates are the chirp mass, the spins' combinations, the time as LISA receives it,
# the frequency and its drift likewise, and the sky in LISA's frame.
_STRAIGHTENINGS = ("chirps", "spins", "delays", "shifts", "drifts", "turns")
PRIOR = np.dtype(
    [
        *((name, "i8") for name in ("dimension", "channels", "total_mass", "has_eta", "merges")),
        *((name, "i8") for name in (*_STRAIGHTENINGS, "harmonics")),
        *((name, "i8", MAX_HARMONICS) for name in ("prepare", "follow", "evaluate")),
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


@inline
def _orbit_angle(prior: Struct, time: float) -> float:
    """Return LISA's ecliptic longitude at the time when it hears most of a source."""
    heard = (
        min(max(time, prior.start), prior.end) if prior.merges else (prior.start + prior.end) / 2
    )
    return float(_TAU / YEAR * heard + prior.settings[INITIAL_POSITION])


@inline
def _doppler(prior: Struct, along: float) -> float:
    """Return the mean Doppler factor over the data, given the direction's part along the orbit."""
    span = prior.end - prior.start
    return float(1 + 2 * AU_SECONDS * along * sincos(math.pi / YEAR * span)[0] / span)


@inline
def _doppler_drift(prior: Struct, outward: float) -> float:
    """Return the Doppler factor's mean slope over the data, in 1/s, for a waveform that drifts."""
    if not prior.drifts:
        return 0.0
    x = math.pi / YEAR * (prior.end - prior.start)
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
def decode(prior: Struct, position: Pointer) -> None:
    """Set ``prior.shape`` from a position."""
    shape = prior.shape
    for i in range(prior.dimension):
        shape[prior.slots[i]] = position[i]
    if prior.has_eta:
        delta = math.sqrt(_BEND**2 / 4 + max(1 - 4 * position[ETA], 0.0)) - _BEND / 2
        shape[ETA] = (1 - delta * delta) / 4
        if prior.spins:
            difference = position[CHI_2] / (delta + _BEND)
            mean = (position[CHI_1] - delta * difference) / _spin_weight(shape[ETA])
            shape[CHI_1], shape[CHI_2] = mean + difference, mean - difference
    angle = _orbit_angle(prior, shape[COALESCENCE_TIME])
    up = min(max(shape[LATITUDE], -1.0), 1.0)
    sine, cosine = sincos(shape[LONGITUDE] - angle)
    flat = math.sqrt(1 - up * up)
    along, outward, north, longitude = flat * sine, flat * cosine, up, shape[LONGITUDE]
    if prior.turns:
        outward, north = 0.5 * outward - _TILT * up, _TILT * outward + 0.5 * up
        longitude = angle + math.atan2(along, outward)
    shape[LATITUDE] = math.asin(min(max(north, -1.0), 1.0))
    shape[LONGITUDE] = longitude - _TAU * math.floor(longitude / _TAU)
    if prior.merges:
        shape[CHIRP_MASS] = math.exp(position[0]) * (1.0 if prior.chirps else shape[ETA] ** 0.6)
        shape[COALESCENCE_TIME] += prior.delays * AU_SECONDS * outward
        return
    shape[FREQUENCY_DERIVATIVE] -= position[0] * _doppler_drift(prior, outward)
    if prior.shifts:
        drift = shape[FREQUENCY_DERIVATIVE] * (prior.start + prior.end) / 2
        shape[FREQUENCY] = position[0] / _doppler(prior, along) - drift


@internal
def _encode(prior: Struct, position: Pointer) -> None:
    """Set a position from ``prior.shape``."""
    shape = prior.shape
    north, flat = math.sin(shape[LATITUDE]), math.cos(shape[LATITUDE])
    arrival = shape[COALESCENCE_TIME]
    for _ in range(4):
        angle = _orbit_angle(prior, arrival)
        along, outward = sincos(shape[LONGITUDE] - angle)
        along, outward = flat * along, flat * outward
        arrival = shape[COALESCENCE_TIME] - prior.delays * AU_SECONDS * outward
    for i in range(prior.dimension):
        position[i] = arrival if prior.slots[i] == COALESCENCE_TIME else shape[prior.slots[i]]
    if prior.has_eta:
        delta = _asymmetry(shape[ETA])
        position[ETA] -= _BEND * delta / 4
        if prior.spins:
            mean, difference = (shape[CHI_1] + shape[CHI_2]) / 2, (shape[CHI_1] - shape[CHI_2]) / 2
            position[CHI_1] = _spin_weight(shape[ETA]) * mean + delta * difference
            position[CHI_2] = (delta + _BEND) * difference
    if prior.merges:
        position[0] = math.log(shape[CHIRP_MASS] / (1.0 if prior.chirps else shape[ETA] ** 0.6))
    else:
        if prior.shifts:
            drift = shape[FREQUENCY_DERIVATIVE] * (prior.start + prior.end) / 2
            position[0] = (shape[FREQUENCY] + drift) * _doppler(prior, along)
        if prior.drifts:
            position[1] += position[0] * _doppler_drift(prior, outward)
    longitude = shape[LONGITUDE]
    if prior.turns:
        longitude = angle + math.atan2(along, 0.5 * outward + _TILT * north)
        north = min(max(0.5 * north - _TILT * outward, -1.0), 1.0)
    position[prior.dimension - 2] = longitude - _TAU * math.floor(longitude / _TAU)
    position[prior.dimension - 1] = north


@internal
def from_unit(prior: Struct, position: Pointer) -> None:
    """Turn uniform numbers into a position drawn from the prior, in place."""
    shape = prior.shape
    for i in range(prior.dimension):
        slot = prior.slots[i]
        shape[slot] = prior.low[slot] + (prior.high[slot] - prior.low[slot]) * position[i]
    shape[ETA] = shape[ETA] / (1 + shape[ETA]) ** 2 if prior.has_eta else 0.25
    if prior.total_mass:
        shape[CHIRP_MASS] = math.exp(shape[CHIRP_MASS]) * shape[ETA] ** 0.6
    shape[LATITUDE] = math.asin(shape[LATITUDE])
    _encode(prior, position)


@internal
def log_prior(prior: Struct, position: Pointer) -> float:
    """Return ln of the prior's density at a position, which is decoded on the way."""
    decode(prior, position)
    shape, density = prior.shape, 1.0
    eta = shape[ETA] if prior.has_eta else 0.25
    if not (0 < eta < 0.25 or not prior.has_eta) or abs(position[prior.dimension - 1]) > 1:
        return -math.inf
    delta = _asymmetry(eta)
    if prior.spins:
        density = 2 / (_spin_weight(eta) * (delta + _BEND))
    for i in range(prior.dimension - 2 * prior.turns):  # LISA's frame serves only the whole sky
        slot = prior.slots[i]
        value = shape[slot]
        if slot == CHIRP_MASS and prior.total_mass:
            value = position[0] - prior.chirps * 0.6 * math.log(eta)
        elif slot == CHIRP_MASS:
            density *= value
        elif slot == ETA:
            value = 4 * eta / (1 + delta) ** 2
            density *= 2 * (1 + value) ** 2 / (2 * delta + _BEND)
        elif slot == LATITUDE:
            value = position[i]
        elif slot == LONGITUDE:
            value -= _TAU * math.floor((value - prior.low[slot]) / _TAU)
        if not prior.low[slot] <= value <= prior.high[slot]:
            return -math.inf
    return float(math.log(density) - prior.log_volume)


@jit
def decode_rows(
    prior: np.ndarray, positions: np.ndarray, shapes: np.ndarray, log_priors: np.ndarray
) -> None:
    for row in range(len(positions)):
        log_priors[row] = log_prior(prior[0], pointer(positions[row], 0))
        for slot in range(shapes.shape[1]):
            shapes[row, slot] = prior[0].shape[slot]


@jit
def from_unit_rows(prior: np.ndarray, positions: np.ndarray) -> None:
    for row in range(len(positions)):
        from_unit(prior[0], pointer(positions[row], 0))


@jit
def encode_row(prior: np.ndarray, position: np.ndarray) -> None:
    _encode(prior[0], pointer(position, 0))
