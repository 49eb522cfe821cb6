"""The verdict on a catalogue: each source's fit, and each flaw of the data."""

from typing import Any, NamedTuple

import numpy as np

from hpcmbh.verdict import findings
from hpcmbh.verdict.diagnosis import Cause, Diagnosis, diagnose, residual_pixels
from hpcmbh.verdict.fits import Fit
from hpcmbh.verdict.flaws import Event, Flaws
from hpcmbh.verdict.levels import excess_over_curve
from hpcmbh.verdict.residual import Residual

FALSE_ALARM = 0.002
"""The most that a run on data that obey its model may fail any check by chance."""
_CHECKS = 9  # four of the data, and five of each source


def chance_of_each(count: int) -> float:
    """Return one check's share of the false alarms, if it is made on so many parts or sources."""
    return FALSE_ALARM / (_CHECKS * max(count, 1))


class Suspicions(NamedTuple):
    """What is known before the verdict: the ``fills`` of the data, and what the search set aside.

    ``bursts`` were candidates that a burst fitted better. ``remnants`` has, for each source, the
    SNR of the loudest candidate that was only its residual. ``faintest`` is the SNR that is just
    detected.
    """

    fills: np.ndarray
    bursts: list[Event]
    remnants: list[float]
    faintest: float


class _Judged(NamedTuple):
    waveform: str
    snr: float
    diagnosis: Diagnosis


class Verdict:
    """Gathers the checks of each source and of each part of the data."""

    def __init__(self, known: Suspicions) -> None:
        self._known, self._flaws = known, Flaws(known.fills, known.faintest)
        self._sources: dict[int, _Judged] = {}
        self._explained = np.zeros((0, 4))
        self._wrong_curves: list[findings.Finding] = []

    def check_source(
        self, index: int, waveform: str, fit: Fit, over_curve: np.ndarray | None
    ) -> None:
        """Check one source. ``over_curve`` is the measured noise over any stated curve, by bin."""
        diagnosis, residual = diagnose(fit), fit.residual
        if (remnant := self._known.remnants[index]) and not diagnosis.cause:
            diagnosis = Diagnosis(remnant, fit.time, Cause.UNKNOWN)
        if fit.is_chirp and diagnosis.cause not in (Cause.NONE, Cause.GLITCH):
            boxes = residual.plane.boxes(residual_pixels(fit, diagnosis.residual_snr))
            self._explained = np.vstack([self._explained, boxes])
        self._sources[index] = _Judged(waveform, fit.energy**0.5, diagnosis)
        if over_curve is not None:
            frequencies = residual.grid.frequencies
            if ratio := excess_over_curve(over_curve, frequencies, fit.whitened, fit.chance):
                self._wrong_curves.append(findings.wrong_curve(index, ratio))

    def check_data(
        self,
        residual: Residual,
        within: tuple[float, float],
        chance: float,
        channels: tuple[str, ...] | None,
    ) -> None:
        """Check one part, as `Flaws.scan` does, after the sources whose residuals may reach it."""
        self._flaws.scan(residual, within, self._explained, chance, channels)

    def record(self) -> dict[str, Any]:
        """Return each source's ``fit`` and ``residual_snr``, and the ``warnings``, by number."""
        for event in self._known.bursts:
            self._flaws.add_rejected(event)
        sources, warnings = {}, []
        for index, (waveform, snr, own) in sorted(self._sources.items()):
            fit = "poor" if own.cause else "good"
            sources[str(index)] = {"fit": fit, "residual_snr": own.residual_snr}
            if own.cause:
                filled = self._flaws.filled_at(own)
                warnings.append(findings.poor_fit(index, waveform, snr, own, filled))
        warnings += self._flaws.findings() + self._wrong_curves
        return {"sources": sources, "warnings": {str(i): own for i, own in enumerate(warnings)}}
