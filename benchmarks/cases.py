"""Inputs that the defaults were not tuned to, for performance.py.

Each names a reference case. Its size explains that one's time, times the ratio of their samples or
of their sources, whichever is greater, and never under 1.
"""

import math
from typing import NamedTuple

import numpy as np

from hpcmbh.job.resolve import resolve
from hpcmbh.simulation.simulate import simulate_job

HOUR, DAY, YEAR = 3600.0, 86400.0, 365.25 * 86400
ANGLES = {"ecliptic_longitude": 2.2, "ecliptic_latitude": -0.4, "inclination": 1.1}
ANGLES |= {"psi": 0.5, "phase": 2.0}


class Case(NamedTuple):
    """A simulation, and its injections' SNRs. With ``blind``, the shipped job reads its file."""

    job: dict
    snrs: list
    reference: str | None = None
    blind: str | None = None

    @property
    def size(self):
        """How many times its reference's work its size explains."""
        other = CASES[self.reference]
        ours, theirs = (resolve(case.job)[0].data.size for case in (self, other))
        return max(ours / theirs, len(self.snrs) / len(other.snrs), 1)

    def scaled(self):
        """Return the job, with each injection moved to the distance that gives its SNR."""
        data, injections = self.job["data"], []
        quiet = resolve(self.job | {"data": data | {"noise": "none"}})[0]
        pairs = zip(data["injections"], simulate_job(quiet)[1], strict=True)
        for (source, truth), snr in zip(pairs, self.snrs, strict=True):
            name = "amplitude" if "amplitude" in source else "luminosity_distance"
            gain = snr / truth["snr"] if name == "amplitude" else truth["snr"] / snr
            injections.append(source | {name: source[name] * gain})
        return self.job | {"data": data | {"injections": injections}}


def _binary(duration, **changes):
    usual = {"total_mass": 3e6, "mass_ratio": 0.4, "luminosity_distance": 3e4}
    return usual | {"coalescence_time": 0.7 * duration} | ANGLES | changes


def _spinning(duration, **changes):
    return _binary(duration, **{"chi_1": 0.6, "chi_2": -0.2} | changes)


def tdi(snr=300, duration=30 * DAY, generation=1, **changes):
    """Return one spinning binary in TDI data with the Galaxy's confusion noise."""
    data = {"duration": duration, "cadence": 10, "injections": [_spinning(duration, **changes)]}
    job = {"noise": {"curve": "sangria", "confusion": True}, "tdi_generation": generation}
    return Case(job | {"data": data}, [snr], "phenomd", "ldc")


def _crowd(count, duration):
    rng, case = np.random.default_rng(count), tdi(duration=duration)
    case.job["data"]["injections"] = [
        _spinning(
            duration,
            total_mass=10 ** rng.uniform(5.5, 7.3),
            mass_ratio=rng.uniform(0.15, 1),
            chi_1=rng.uniform(-0.9, 0.9),
            chi_2=rng.uniform(-0.9, 0.9),
            coalescence_time=rng.uniform(0.02, 0.98) * duration,
            ecliptic_longitude=rng.uniform(0, 2 * math.pi),
            ecliptic_latitude=math.asin(rng.uniform(-1, 1)),
            inclination=math.acos(rng.uniform(-1, 1)),
        )
        for _ in range(count)
    ]
    return case._replace(snrs=list(10 ** rng.uniform(1.5, 3, count)))


def _pair():
    case = tdi()
    second = _spinning(30 * DAY, total_mass=5e6, mass_ratio=0.7, ecliptic_longitude=5.0)
    second["coalescence_time"] += HOUR
    case.job["data"]["injections"].append(second)
    return case._replace(snrs=[300, 150])


def _inspiral(snr=100, duration=0.5 * YEAR, detector="lisa-2007", **changes):
    source = _binary(duration, **changes)
    job = {"detector": detector, "noise": "lisa-2007", "sources": {"mbhb": {"waveform": "pn2"}}}
    return Case(job | {"data": {"duration": duration, "injections": [source]}}, [snr], "pn2")


def _newtonian():
    source = {"chirp_mass": 2e6, "coalescence_time": 0.52 * YEAR, "amplitude": 1.0} | ANGLES
    data = {"duration": 0.5 * YEAR, "cadence": 200, "injections": [source]}
    return Case({"detector": "michelson", "data": data}, [100], "pn2")


def _line(detector, duration, **changes):
    source = {"frequency": 4.1e-3, "amplitude": 1e-22} | ANGLES | changes
    sources = {"mbhb": {"count": 0}, "dwd": {"prior": {"frequency": [4e-3, 4.2e-3]}}}
    data = {"duration": duration, "injections": [source]}
    return Case({"detector": detector, "sources": sources, "data": data}, [60], "pn2")


AFTER_THE_END = tdi(100, total_mass=1e6, coalescence_time=30 * DAY + 2 * HOUR)
CASES = {
    "phenomd": tdi()._replace(reference=None),
    "phenomd, second-generation TDI": tdi(generation=2),
    "phenomd, mass 1e5": tdi(60, total_mass=1e5),
    "phenomd, mass 1e8": tdi(60, total_mass=1e8),
    "phenomd, SNR 10": tdi(10, total_mass=1.5e7),
    "phenomd, SNR 5,000": tdi(5000),
    "phenomd, face-on": tdi(inclination=0.0),
    "phenomd, edge-on": tdi(inclination=math.pi / 2),
    "phenomd, equal masses": tdi(mass_ratio=1.0),
    "phenomd, at the pole": tdi(ecliptic_latitude=math.pi / 2),
    "phenomd, merger in the second hour": tdi(coalescence_time=1.5 * HOUR),
    "phenomd, merger in the last hour": tdi(coalescence_time=30 * DAY - 0.7 * HOUR),
    "phenomd, merger a day after the end": tdi(60, total_mass=1e6, coalescence_time=31 * DAY),
    "phenomd, two mergers an hour apart": _pair(),
    "phenomd, a week": tdi(duration=7 * DAY),
    "phenomd, four years": tdi(duration=4 * YEAR),
    "phenomd, 40 sources in a year": _crowd(40, YEAR),
    "pn2": _inspiral()._replace(reference=None),
    "pn2, one Michelson": _inspiral(detector="michelson"),
    "pn2, mass 1e5": _inspiral(total_mass=1e5, duration=30 * DAY),
    "pn2, mass 1e8": _inspiral(total_mass=1e8),
    "pn2, SNR 10": _inspiral(10),
    "pn2, SNR 5,000": _inspiral(5000),
    "pn2, face-on, equal masses, at the pole": _inspiral(
        inclination=0.0, mass_ratio=1.0, ecliptic_latitude=math.pi / 2
    ),
    "pn2, merger in the first hours": _inspiral(coalescence_time=6 * HOUR),
    "pn2, merger in the last hours": _inspiral(coalescence_time=0.5 * YEAR - 3 * HOUR),
    "pn2, a week": _inspiral(duration=7 * DAY),
    "pn2, four years": _inspiral(duration=4 * YEAR),
    "newtonian": _newtonian(),
    "monochromatic": _line("lisa-2007", 0.5 * YEAR),
    "drifting": _line("lisa", 0.5 * YEAR, frequency_derivative=2e-16),
}
