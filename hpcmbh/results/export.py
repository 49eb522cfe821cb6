"""Posterior samples for other tools."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import hpcmbh
from hpcmbh.output import check_suffix, optional_library, writing
from hpcmbh.physics.names import UNITS
from hpcmbh.results.catalogue import ldc_catalogue
from hpcmbh.results.priors import NOISE_LEVEL, Prior, priors_of
from hpcmbh.results.run import Run, load
from hpcmbh.results.sky import write_sky_map
from hpcmbh.results.trust import metadata, with_columns

if TYPE_CHECKING:
    import pandas as pd


def export(
    run: str | Path | Run,
    output: str | Path,
    *,
    source: int | None = None,
    injection: int | None = None,
    catalogue: bool = False,
    overwrite: bool = False,
) -> Path:
    """Write the posterior in the format that the suffix of ``output`` names, and return its path.

    ``source`` keeps one source, and ``injection`` picks one data set of a campaign. With
    ``catalogue``, write the best fits as a CSV with the LISA Data Challenge's columns instead.
    A file that exists is replaced only with ``overwrite``.
    """
    run, output = load(run), Path(output)
    suffix = check_suffix(output, [".csv"] if catalogue else _WRITERS)
    if injection is not None:
        run = run.injection(injection)
    if catalogue:
        run.require_search()
    else:
        run.require_posterior()
    if source is not None:
        run.source(source)
    with writing(output, overwrite=overwrite) as partial:
        (_write_catalogue if catalogue else _WRITERS[suffix])(run, source, partial)
    return output


def _write_catalogue(run: Run, source: int | None, path: Path) -> None:
    table = ldc_catalogue(run)
    table = table if source is None else table.loc[[source]]
    with_columns(run, table, table.index).to_csv(path)


def _write_csv(run: Run, source: int | None, path: Path) -> None:
    table = run.samples()
    if source is not None:
        table = table[table["source"] == source].dropna(axis="columns", how="all")
    with_columns(run, table, table.get("source", [])).to_csv(path, index=False)


def _prefixes(run: Run, source: int | None) -> dict[int, str]:
    """Name the sources to write. A lone source's parameters need no prefix."""
    chosen = range(len(run.sources)) if source is None else [source]
    return {index: f"source{index}_" * (len(chosen) > 1) for index in chosen}


def _by_draw(run: Run, source: int | None) -> pd.DataFrame:
    """Return one row for each draw, with NaN where a source is absent from it."""
    import pandas as pd

    posterior, index = run.store["posterior"], ["chain", "draw"]
    table = pd.DataFrame(dict(posterior["draws"])).set_index(index).sort_index()
    table = table[["log_likelihood", "sigma"] if run.sigma else ["log_likelihood"]]
    columns = [table]
    for number, prefix in _prefixes(run, source).items():
        own = pd.DataFrame(run.draws(number)).drop_duplicates(index).set_index(index)
        columns.append(own.add_prefix(prefix).reindex(table.index))
    for kind, rows in posterior.get("rows", {}).items():
        low, high = run.job["sources"][kind]["count"]
        counts = pd.DataFrame({name: rows[name] for name in index}).value_counts()
        if low < high and source is None:
            columns.append(counts.reindex(table.index, fill_value=0).rename(f"{kind}_count"))
    return pd.concat(columns, axis="columns")


def _write_arviz(run: Run, source: int | None, path: Path) -> None:
    h5netcdf = optional_library("h5netcdf")
    table = _by_draw(run, source)
    # ArviZ wants chains of one length.
    lengths = table.groupby("chain").size()
    table = table.groupby("chain").tail(lengths.min())
    sizes = {"chain": len(lengths), "draw": int(lengths.min())}
    groups = {
        "posterior": table.drop(columns="log_likelihood"),
        "sample_stats": table[["log_likelihood"]].add_prefix("total_"),
    }
    about = metadata(run, _prefixes(run, source))
    # NetCDF has neither booleans nor mappings.
    about |= {"complete": int(run.complete), "warnings": json.dumps(about["warnings"])}
    with h5netcdf.File(path, "w", locking=False) as file:
        file.attrs.update(about)
        for title, columns in groups.items():
            group = file.create_group(title)
            group.dimensions = sizes
            group.attrs.update(about)
            group.attrs["inference_library"] = "hpcmbh"
            group.attrs["inference_library_version"] = hpcmbh.__version__
            group.attrs["method"] = run.store["posterior"]["method"]
            for name, size in sizes.items():
                group.create_variable(name, (name,), data=np.arange(size))
            for name, column in columns.items():
                values = column.to_numpy().reshape(tuple(sizes.values()))
                variable = group.create_variable(name, tuple(sizes), data=values)
                if unit := UNITS.get(name.partition("_")[2] if name.startswith("source") else name):
                    variable.attrs["units"] = unit


def _write_bilby(run: Run, source: int | None, path: Path) -> None:
    # bilby knows one model, so keep the draws that hold every source written.
    table = _by_draw(run, source).dropna().reset_index(drop=True)
    prefixes = _prefixes(run, source)
    priors = {"sigma": NOISE_LEVEL} if run.sigma else {}
    injected: dict[str, float] = {}
    for number, prefix in prefixes.items():
        found = run.sources[number]
        priors |= {prefix + name: own for name, own in priors_of(run, found.kind).items()}
        if truth := run.truth_of(found):
            injected |= {prefix + name: float(value) for name, value in truth.parameters.items()}
    table["log_prior"] = 0.0
    for name, prior in priors.items():
        table[name] = prior.on_its_turn(table[name])
        table["log_prior"] += prior.log_density(table[name].to_numpy())
        if name in injected:
            injected[name] = float(prior.on_its_turn(injected[name]))
    value, error = run.log_bayes_factor or (np.nan, np.nan)
    about = {"version": hpcmbh.__version__, "job": run.job, "units": UNITS}
    result: dict[str, Any] = {
        "label": run.path.resolve().name,
        "outdir": ".",
        "sampler": "hpcmbh",
        "search_parameter_keys": list(priors),
        "fixed_parameter_keys": [],
        "constraint_parameter_keys": [],
        "parameter_labels": list(priors),
        "parameter_labels_with_unit": list(priors),
        "priors": _bilby_priors(priors),
        "injection_parameters": injected or None,
        # The likelihood is a ratio to that of noise alone, so its evidence is the Bayes factor.
        "use_ratio": True,
        "log_bayes_factor": value,
        "log_evidence_err": error,
        "posterior": {"__dataframe__": True, "content": table.to_dict(orient="list")},
        "meta_data": {"hpcmbh": _savable(about | metadata(run, prefixes))},
    }
    path.write_text(json.dumps(result), encoding="utf-8")


def _bilby_priors(priors: dict[str, Prior]) -> dict[str, Any]:
    encoded = {
        name: {
            "__prior__": True,
            "__module__": "bilby.core.prior.analytical",
            "__name__": prior.shape,
            "kwargs": {
                "minimum": prior.low,
                "maximum": prior.high,
                "name": name,
                "latex_label": name.replace("_", " "),
                "unit": prior.unit or None,
                "boundary": "periodic" if prior.wraps else None,
            },
        }
        for name, prior in priors.items()
    }
    kind = {"__prior_dict__": True, "__module__": "bilby.core.prior.dict", "__name__": "PriorDict"}
    return encoded | kind


def _savable(value: Any) -> Any:
    """Number the members of any list of mappings, which bilby could not save as HDF5."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = {str(index): member for index, member in enumerate(value)}
    if isinstance(value, dict):
        return {key: _savable(member) for key, member in value.items()}
    return value


_WRITERS = {".csv": _write_csv, ".nc": _write_arviz, ".json": _write_bilby, ".fits": write_sky_map}
