"""SNRs and Fisher errors beside those that the papers and the Mock LISA Data Challenge print.

python analysis/forecasts.py [FOLDER]
"""

from pathlib import Path

import pandas as pd
from shared import chosen_folder, injected, save_table

import hpcmbh
from hpcmbh.physics.constants import YEAR

ERRORS = ["chirp_mass", "reduced_mass", "ecliptic_latitude", "ecliptic_longitude"]
ERRORS += ["coalescence_time"]
CORNISH_PORTER = {
    "case-a": [40.989, 2225.5, 1.59e4, 4.2397e-2, 6.0353e-2, 7.429e-6 * YEAR],
    "case-b": [97.39, 88.85983, 2387.5, 9.52755e-3, 9.46065e-3, 3.053062e-5 * YEAR],
}
"""The SNR and then `ERRORS`, from Tables 1 to 3, with the exponent of B's longitude mended."""

MLDC_SOURCE = {
    "mass_1": 2897164.79667,
    "mass_2": 727048.270035,
    "coalescence_time": 13374027.9811,
    "luminosity_distance": 8000.0,
    "ecliptic_latitude": -0.492288604192,
    "ecliptic_longitude": 0.865776910149,
    "inclination": 1.9443881493,
    "psi": 3.23421975172,
}
MLDC = {"SNR": 667.7, "luminosity_distance": 139.5, "ecliptic_latitude": 0.001815}
MLDC |= {"ecliptic_longitude": 0.002125, "inclination": 0.00801, "psi": 0.00976}
"""Source 1.2.1 of round 1: its SNR and 1-sigma errors."""

NOISE_FREE = {"data.noise": "none"}


def forecast(job: str | dict, overrides: dict) -> dict[str, float]:
    """Return the SNR and the errors of a job's first source."""
    likelihood = hpcmbh.likelihood_of(job, overrides=NOISE_FREE | overrides)
    source = injected(job)
    return {"SNR": likelihood.snr(source), **likelihood.fisher(source).errors}


def beside(published: dict[str, float], ours: dict[str, float]) -> pd.DataFrame:
    """Tabulate our values of what was published."""
    table = pd.DataFrame({"published": published, "ours": {n: ours[n] for n in published}})
    return table.assign(ratio=(table["ours"] / table["published"]).round(3))


def main(folder: Path) -> None:
    """Write one table."""
    tables = {}
    for job, values in CORNISH_PORTER.items():
        published = dict(zip(["SNR", *ERRORS], values, strict=True))
        tables[job] = beside(published, forecast(job, {}))
        louder = {"noise": {"curve": "mldc", "confusion": True}}
        tables[f"{job}, Eq. 29 x 4"] = beside(published, forecast(job, louder))

    for job, published in (
        ("two-binaries", {"overlap": -0.0203}),
        ("mbhb-dwd", {"first SNR": 250, "second SNR": 45, "overlap": 0.009}),
    ):
        likelihood = hpcmbh.likelihood_of(job, overrides=NOISE_FREE)
        first, second = injected(job, 0), injected(job, 1)
        ours = {"first SNR": likelihood.snr(first), "second SNR": likelihood.snr(second)}
        tables[job] = beside(published, ours | {"overlap": likelihood.overlap(first, second)})

    data = {"duration": "1 yr", "cadence": 100, "injections": [MLDC_SOURCE]}
    tables["MLDC 1.2.1"] = beside(MLDC, forecast({"noise": "mldc", "data": data}, {}))
    save_table(pd.concat(tables), folder, "forecasts")


if __name__ == "__main__":
    main(chosen_folder())
