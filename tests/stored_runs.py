"""Small runs with known posteriors, written straight into a store."""

import numpy as np

from hpcmbh.job.resolve import resolve
from hpcmbh.physics.names import derived
from hpcmbh.store.writer import write_campaign

CHAINS, DRAWS = 4, 250
ANGLES = {
    "ecliptic_longitude": 4.0,
    "ecliptic_latitude": -0.4,
    "inclination": 2.0,
    "psi": 0.7,
    "phase": 1.1,
}
BLACK_HOLES = {
    "chirp_mass": 1.2e6,
    "mass_ratio": 0.5,
    "chi_1": 0.5,
    "chi_2": -0.3,
    "coalescence_time": 2e6,
    "luminosity_distance": 13470.983558972537,
    **ANGLES,
}
WHITE_DWARFS = {"frequency": 3e-3, "frequency_derivative": 1e-16, "amplitude": 1e-22, **ANGLES}
ERRORS = {"chirp_mass": 1e3, "coalescence_time": 5.0, "frequency": 1e-9}


def error(name, value):
    return ERRORS.get(name, 0.01 * abs(value))


def truth(kind, parameters, snr=50.0):
    return {"kind": kind, "snr": snr, "parameters": parameters}


def interval(values):
    low, median, high = np.quantile(values, [0.05, 0.5, 0.95])
    return {"median": median, "low": low, "high": high, "ess": 900.0, "r_hat": 1.002}


def fisher(values):
    """The covariance of the posterior below, in which the reduced mass stands for the ratio."""
    rng = np.random.default_rng(1)
    draws = derived({n: rng.normal(v, error(n, v), 20_000) for n, v in values.items()})
    names = [name.replace("mass_ratio", "reduced_mass") for name in values]
    return {"names": ",".join(names), "covariance": np.cov([draws[name] for name in names])}


def searched(sources):
    """The record of a search that found these (kind, parameters)."""
    found = {
        str(index): {
            "kind": kind,
            "waveform": {"mbhb": "phenomd", "dwd": "drifting"}[kind],
            "snr": 50.0 - index,
            "log_likelihood": 1250.0,
            "chains_agreeing": 7,
            "chains": 8,
            "mle": derived(values),
            "fisher": fisher(values),
            "twin": {**values, "ecliptic_latitude": 0.4, "log_likelihood_loss": 0.25},
        }
        for index, (kind, values) in enumerate(sources)
    }
    search = {"threshold": 30.0, "false_alarm": 0.002, "residual_chi_squared": 1010.0}
    return {"sources": found, "search": search | {"residual_expected": 1e3, "residual_sigma": 45.0}}


def sampled(sources, rng, converged=True, method="full"):
    """Add Gaussian posteriors. White dwarfs are in three draws of four, unlabelled in the first."""
    record, rows = searched(sources), {}
    chain, draw = np.divmod(np.arange(CHAINS * DRAWS), DRAWS)
    for index, (kind, values) in enumerate(sources):
        held = (draw % 4 < 3) | (kind == "mbhb")
        columns = derived({n: rng.normal(v, error(n, v), held.sum()) for n, v in values.items()})
        label = np.where((draw[held] == 0) & (kind == "dwd"), -1, index)
        rows[kind] = {"chain": chain[held], "draw": draw[held], "source": label, **columns}
        record["sources"][str(index)] |= {
            "probability": float(held.mean()),
            "posterior": {name: interval(column) for name, column in columns.items()},
        }
    sigma = rng.normal(1, 0.01, len(draw))
    record["posterior"] = {
        "method": method,
        "converged": converged,
        "ess": 900.0,
        "r_hat": 1.002 if converged else np.inf,
        "log_bayes_factor": 1200.0,
        "log_bayes_factor_error": 0.3,
        "source_count": {"mbhb": np.array([0.0, 1.0]), "dwd": np.array([0.25, 0.75])},
        "sigma": interval(sigma),
        "draws": {
            "chain": chain,
            "draw": draw,
            "log_likelihood": 1e3 * chain + draw,
            "sigma": sigma,
        },
        "rows": rows,
    }
    return record


def store(folder, record, **data):
    """Write the record as a finished run of a small TDI simulation."""
    job, _ = resolve(
        {
            "detector": "lisa",
            "data": {"duration": 3e6, **data},
            "sources": {"dwd": {"count": [0, 1]}},
        }
    )
    folder.mkdir(exist_ok=True)
    write_campaign(folder, {"job": job.model_dump_json(), "complete": True, **record})
    return folder
