"""Compare the sources of two runs: how far each parameter moved, and how its error changed.

python analysis/compare_runs.py RUN OTHER [FIGURE.png]
"""

import argparse

import numpy as np
import pandas as pd
from compare_truth import estimates
from matplotlib.figure import Figure

import hpcmbh
from hpcmbh.results.plots.canvas import Scale
from hpcmbh.results.sources import Truth, match


def paired(run: hpcmbh.Run, other: hpcmbh.Run) -> dict[int, int]:
    """Return, for each source of a run that the other also found, its index there."""
    return match(run.sources, [Truth(own.kind, own.snr, own.mle) for own in other.sources])


def compare(run: hpcmbh.Run, other: hpcmbh.Run) -> dict[str, pd.DataFrame]:
    """Return a table for each pair of sources."""
    tables = {}
    for index, same in sorted(paired(run, other).items()):
        first, second = estimates(run.sources[index]), estimates(other.sources[same])
        columns = {"run": first["estimate"], "other": second["estimate"]}
        columns["shift / error"] = (
            (second["estimate"] - first["estimate"]) / first["error"]
        ).round(2)
        columns["error's ratio"] = (second["error"] / first["error"]).round(2)
        tables[f"source {index}, the other's {same}"] = pd.DataFrame(columns, first.index).dropna()
    return tables


def overlay(run: hpcmbh.Run, other: hpcmbh.Run) -> Figure:
    """Plot both runs' marginals, one row for each pair of sources."""
    pairs = sorted(paired(run, other).items())
    figure = Figure((18, 0.4 + 1.9 * len(pairs)), layout="constrained")
    for row, (index, same) in zip(
        figure.subfigures(len(pairs), squeeze=False).flat, pairs, strict=True
    ):
        both = {"run": run.draws(index), "other": other.draws(same)}
        names = [name for name in run.sources[index].fitted_names if name in both["other"]]
        for axes, name in zip(row.subplots(1, len(names)), names, strict=True):
            scale = Scale.of(name, np.concatenate([draws[name] for draws in both.values()]))
            for label, draws in both.items():
                axes.stairs(*np.histogram(scale(draws[name]), 40, scale.limits, True), label=label)
            scale.apply(axes, "x", 3)
            axes.set_yticks([])
        row.supylabel(f"source {index}")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def main(run: hpcmbh.Run, other: hpcmbh.Run, picture: str | None) -> None:
    """Print the comparison, and draw it if asked."""
    for title, table in compare(run, other).items():
        print(f"{title}\n{table.to_string(float_format='{:.8g}'.format)}\n")
    pairs = paired(run, other)
    for own, shared in ((run, pairs.keys()), (other, pairs.values())):
        own.require_search()
        for source in own.sources:
            if source.index not in shared:
                print(f"Only in {own.path}: source {source.index}, of SNR {source.snr:.1f}")
    if picture and pairs:
        overlay(run, other).savefig(picture)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run")
    parser.add_argument("other")
    parser.add_argument("figure", nargs="?", help="where to draw the posteriors")
    given = parser.parse_args()
    try:
        main(hpcmbh.load(given.run), hpcmbh.load(given.other), given.figure)
    except hpcmbh.InputError as error:
        parser.error(str(error))
