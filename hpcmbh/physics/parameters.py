"""A source as the kernels read it, and its translation to and from named parameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcmbh.harmonics import amplitude_slopes
from hpcmbh.physics.names import derived, symmetric_mass_ratio
from hpcmbh.physics.waveform import ETA, SHAPE_NAMES, Waveform


@dataclass(frozen=True, eq=False)
class Source:
    """A signal as the kernels take it; or many, if the arrays have a leading axis.

    ``shape`` follows SHAPE_NAMES. ``amplitudes`` is (Re z_R, Im z_R, Re z_L, Im z_L), which are
    Cornish & Porter's four amplitudes (Eq. 33) in the basis of circular polarisations.
    They are the (2, 2) harmonic's, and fix the ``azimuth`` of `hpcmbh.harmonics` only up
    to quarter turns. A source without one has that harmonic alone.
    """

    waveform: Waveform
    shape: np.ndarray
    amplitudes: np.ndarray
    azimuth: Any = None

    @classmethod
    def from_parameters(cls, waveform: Waveform, parameters: Mapping[str, float]) -> Source:
        """Build one source from a chirp mass, a mass ratio and the waveform's other names."""
        shape = np.array([float(parameters.get(name, 0.0)) for name in SHAPE_NAMES])
        shape[ETA] = symmetric_mass_ratio(parameters.get("mass_ratio", 1.0))
        scale = parameters[waveform.scale_name]
        if waveform.scale_name == "luminosity_distance":
            scale = 1 / scale
        hands = np.array([1, -1])
        angles = waveform.phase_factor * parameters["phase"] + 2 * parameters["psi"] * hands
        sizes = scale * (1 + hands * np.cos(parameters["inclination"])) ** 2 / 4
        azimuth = waveform.phase_factor * parameters["phase"] / 2 if waveform.harmonics else None
        return cls(waveform, shape, (sizes * np.exp(1j * angles)).view(float), azimuth)

    def record(self) -> dict[str, Any]:
        """Return the source as plain values that can be stored."""
        record = {"kind": self.waveform.kind, "shape": self.shape, "amplitudes": self.amplitudes}
        return record | ({} if self.azimuth is None else {"azimuth": float(self.azimuth)})

    @property
    def slopes(self) -> np.ndarray:
        """How each harmonic's amplitudes can change, as `amplitude_slopes` gives that."""
        if self.azimuth is None:
            return np.eye(4)[None]
        return amplitude_slopes(self.waveform.weights, self.amplitudes, self.azimuth)

    @property
    def harmonics(self) -> list[Source]:
        """The signals that add up to this one, each with kernels of its own, (2, 2) first."""
        if not self.waveform.harmonics:
            return [self]
        amplitudes = [self.amplitudes, *self.slopes[1:, 0]]
        pairs = zip(self.waveform.parts, amplitudes, strict=False)
        return [Source(part, self.shape, own) for part, own in pairs]

    @property
    def circular(self) -> np.ndarray:
        """The complex amplitudes (z_R, z_L)."""
        return np.ascontiguousarray(self.amplitudes).view(complex)

    @property
    def scale(self) -> np.ndarray:
        """The ``amplitude``, or 1 Mpc over the ``luminosity_distance``."""
        return np.asarray(np.sqrt(abs(self.circular)).sum(axis=-1) ** 2)

    def analytic(
        self, settings: np.ndarray, points: np.ndarray, channels: int, origin: float = 0.0
    ) -> np.ndarray:
        """Return the sum of `Waveform.combine` over the harmonics, by channel and point."""
        if self.azimuth is not None:
            parts = (own.analytic(settings, points, channels, origin) for own in self.harmonics)
            return np.asarray(sum(parts))
        shapes, amplitudes = np.atleast_2d(self.shape, self.amplitudes)
        values = self.waveform.combine(shapes, amplitudes, settings, points, channels, origin)
        return values if self.shape.ndim > 1 else values[0]

    def parameters(self, rng: np.random.Generator | None = None) -> dict[str, Any]:
        """Return every named parameter, derived masses included.

        This inverts the amplitudes without the singular points of Eqs. 39 to 45. With (2, 2) alone,
        several pairs of ``psi`` and ``phase`` give one signal: ``rng`` chooses among them, as
        posterior samples must; without it, ``psi`` is below pi/2.
        """
        waveform = self.waveform
        values = {name: self.shape[..., SHAPE_NAMES.index(name)] for name in waveform.shape_names}
        if "symmetric_mass_ratio" in values:
            eta = values.pop("symmetric_mass_ratio")
            values["mass_ratio"] = 4 * eta / (1 + np.sqrt(np.maximum(1 - 4 * eta, 0))) ** 2
        right, left = np.moveaxis(self.circular, -1, 0)
        root_right, root_left = np.sqrt(abs(right)), np.sqrt(abs(left))
        scale = self.scale
        values[waveform.scale_name] = scale if waveform.scale_name == "amplitude" else 1 / scale
        values["inclination"] = 2 * np.arctan2(np.sqrt(root_left), np.sqrt(root_right))
        psi = (np.angle(right) - np.angle(left)) % (2 * np.pi) / 4
        period, turns = 2 * np.pi / abs(waveform.phase_factor), np.zeros(psi.shape)
        if rng is not None:
            psi = psi + np.pi / 2 * rng.integers(2, size=psi.shape)
            turns += rng.integers(abs(waveform.phase_factor), size=psi.shape)
        phase = (np.angle(right) - 2 * psi) / waveform.phase_factor % period + period * turns
        if self.azimuth is not None:
            back = np.exp(-2j * self.azimuth)
            psi = np.angle(right * back + np.conj(left * back)) % (2 * np.pi) / 2
            phase = 2 * self.azimuth / waveform.phase_factor % (2 * period)
        values.update(psi=psi, phase=phase)
        if self.shape.ndim == 1:
            values = {name: float(value) for name, value in values.items()}  # type: ignore[misc]
        return derived(values)
