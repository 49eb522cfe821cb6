"""The best fits under the LISA Data Challenge's column names."""

from typing import TYPE_CHECKING

import numpy as np

from hpcmbh.results.run import Run
from hpcmbh.results.sources import Source, Values

if TYPE_CHECKING:
    import pandas as pd

LDC_COLUMNS = {
    "ecliptic_latitude": "EclipticLatitude",
    "ecliptic_longitude": "EclipticLongitude",
    "mass_1": "Mass1",
    "mass_2": "Mass2",
    "chirp_mass": "ChirpMass",
    "coalescence_time": "CoalescenceTime",
    "luminosity_distance": "Distance",
    "frequency": "Frequency",
    "frequency_derivative": "FrequencyDerivative",
    "amplitude": "Amplitude",
    "inclination": "Inclination",
    "psi": "Polarization",
}
_PHASES = {"mbhb": "PhaseAtCoalescence", "dwd": "InitialPhase"}
_HUBBLE_CONSTANT, _MATTER_DENSITY = 67.1, 0.3175


def ldc_catalogue(run: Run) -> pd.DataFrame:
    """Return one row for each detection, at its maximum likelihood."""
    import pandas as pd

    run.require_search()
    rows = [_row(source, run.job["detector"]) for source in run.sources]
    table = pd.DataFrame(rows, columns=None if rows else ["Kind", "SNR"]).rename_axis("index")
    if "Distance" in table:
        table["Redshift"] = _redshifts(table["Distance"].dropna())
    table["Cadence"], table["ObservationDuration"] = _cadence_and_end(run)
    return table


def _cadence_and_end(run: Run) -> tuple[float, float]:
    """The Data Challenge's waveforms start at time 0, so their duration is the data's end."""
    if isinstance(simulation := run.job["data"], dict):
        return simulation["cadence"], simulation["start"] + simulation["duration"]
    stream = run.data
    return stream.cadence, stream.start + stream.duration


def _row(source: Source, detector: str) -> dict[str, float | str]:
    names = LDC_COLUMNS | {"phase": _PHASES[source.kind]}
    row = {column: source.mle[name] for name, column in names.items() if name in source.mle}
    for body in "12":
        if (spin := source.mle.get(f"chi_{body}")) is not None:
            row |= {f"Spin{body}": abs(spin), f"PolarAngleOfSpin{body}": np.pi * (spin < 0)}
    # Only this detector's angles are in the Data Challenge's convention.
    if source.kind == "mbhb" and detector == "lisa":
        row["InitialPolarAngleL"], row["InitialAzimuthalAngleL"] = _orbital_axis(source.mle)
    return {"Kind": source.kind, "SNR": source.snr, **row}


def _orbital_axis(values: Values) -> tuple[float, float]:
    """Return the ecliptic colatitude and longitude of the orbital angular momentum."""
    angles = [values[n] for n in ("ecliptic_longitude", "ecliptic_latitude", "inclination", "psi")]
    sin_l, sin_b, sin_i, sin_psi = np.sin(angles)
    cos_l, cos_b, cos_i, cos_psi = np.cos(angles)
    travel = -np.array([cos_b * cos_l, cos_b * sin_l, sin_b])
    u, v = np.array([sin_l, -cos_l, 0]), np.array([-sin_b * cos_l, -sin_b * sin_l, cos_b])
    x, y, z = cos_i * travel + sin_i * (cos_psi * u + sin_psi * v)
    return float(np.arctan2(np.hypot(x, y), z)), float(np.arctan2(y, x) % (2 * np.pi))


def _redshifts(distances: pd.Series) -> pd.Series:
    """Convert from Mpc in the Data Challenge's cosmology, which is not that of the papers."""
    from astropy.cosmology import FlatLambdaCDM

    redshifts = np.geomspace(1e-8, 1e5, 6000)
    grid = FlatLambdaCDM(_HUBBLE_CONSTANT, _MATTER_DENSITY).luminosity_distance(redshifts).value
    return distances.map(lambda d: np.exp(np.interp(np.log(d), np.log(grid), np.log(redshifts))))
