"""Score a run against a truth catalogue: what was found, missed and made up, and how accurately.

python analysis/compare_truth.py RUN TRUTH.csv

The CSV has one row a source, under hpcmbh's parameter names or the LISA Data Challenge's.
"""

import argparse

import pandas as pd

import hpcmbh
from hpcmbh.job.parameters import canonical_masses
from hpcmbh.physics.angles import PERIODS
from hpcmbh.physics.names import derived
from hpcmbh.results.catalogue import LDC_COLUMNS
from hpcmbh.results.sources import Source, Truth, match


def read_truths(path: str) -> list[Truth]:
    """Read a catalogue. A row with a frequency is a white dwarf."""
    table = pd.read_csv(path, comment="#", skipinitialspace=True)
    table = table.rename(columns={theirs: ours for ours, theirs in LDC_COLUMNS.items()})
    truths = []
    for line, row in enumerate(table.to_dict("records"), 1):
        values = {name: value for name, value in row.items() if pd.notna(value)}
        if {"mass_1", "mass_2"} <= values.keys():
            light, heavy = sorted((values["mass_1"], values["mass_2"]))
            values |= canonical_masses({"mass_1": heavy, "mass_2": light})
        values |= {name: values[name] % PERIODS[name] for name in PERIODS.keys() & values.keys()}
        kind = "dwd" if "frequency" in values else "mbhb"
        if kind == "mbhb" and not {"chirp_mass", "coalescence_time"} <= values.keys():
            raise hpcmbh.InputError(
                f"{path}, row {line}: give a frequency, or the masses and a coalescence_time"
            )
        truths.append(Truth(kind, values.get("SNR", float("nan")), derived(values)))
    return truths


def estimates(source: Source) -> pd.DataFrame:
    """Return medians and the errors that their 90% intervals imply, or best fits and Fisher's."""
    if not source.posterior:
        return pd.DataFrame({"estimate": source.mle, "error": source.fisher_errors})
    table = pd.DataFrame({name: vars(marginal) for name, marginal in source.posterior.items()}).T
    error = (table["high"] - table["low"]) / 3.29
    return table[["low", "high"]].assign(estimate=table["median"], error=error)


def main(run: hpcmbh.Run, truths: list[Truth]) -> None:
    """Print a table for each source that was found, and then the count of each outcome."""
    run.require_search()
    pairs = match(run.sources, truths)
    for index, row in sorted(pairs.items()):
        table = (
            estimates(run.sources[index]).assign(true=pd.Series(truths[row].parameters)).dropna()
        )
        table["errors off"] = ((table["estimate"] - table["true"]) / table["error"]).round(2)
        if run.sampled:
            table["within 90%"] = table["true"].between(table.pop("low"), table.pop("high"))
        text = table.to_string(float_format="{:.8g}".format)
        print(f"Source {index}, of SNR {run.sources[index].snr:.1f}, is row {row + 1}\n{text}\n")
    missed = [row + 1 for row in range(len(truths)) if row not in pairs.values()]
    spurious = [source.index for source in run.sources if source.index not in pairs]
    print(
        f"Found {len(pairs)} of {len(truths)}. Rows missed: {missed}. Spurious sources: {spurious}."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run")
    parser.add_argument("truth")
    given = parser.parse_args()
    try:
        main(hpcmbh.load(given.run), read_truths(given.truth))
    except (hpcmbh.InputError, OSError) as error:
        parser.error(str(error))
