"""The search's chains against their step."""

from collections import defaultdict
from itertools import cycle

import numpy as np
from matplotlib.figure import Figure

from hpcmbh.errors import InputError
from hpcmbh.physics.angles import beside
from hpcmbh.results.plots.canvas import COLOURS, Scale, legend, logarithmic, panels
from hpcmbh.results.run import Run
from hpcmbh.results.sources import Source

Trace = dict[str, np.ndarray]
_SHOWN = ["chirp_mass", "reduced_mass", "coalescence_time", "frequency", "frequency_derivative"]
_SHOWN += ["ecliptic_longitude", "ecliptic_latitude"]


def _batches(run: Run) -> list[list[str]]:
    """Return the names of the chains of each pass, for each kind of source and segment."""
    batches = defaultdict(list)
    for name in run.store["search"].get("chains", {}):
        batches[name.rstrip("0123456789")].append(name)
    return list(batches.values())


def _miss(run: Run, names: list[str], source: Source) -> float:
    """Say how far a batch's first chains ended from a source, as a rough fraction."""
    chains, misses = run.store["search"]["chains"], []
    widths = {"coalescence_time": 1e6} | {n: source.mle.get(n) for n in ("chirp_mass", "frequency")}
    for name in names[:4]:
        misses.append(
            sum(
                abs(chains[name][parameter][-1] - source.mle[parameter]) / width
                for parameter, width in widths.items()
                if parameter in source.mle
            )
        )
    return float(min(misses))


def search_chains(run: Run, source: int | None = None, *, chains: int = len(COLOURS)) -> Figure:
    """Plot up to ``chains`` of the chains that found a source; by default, the first that ran."""
    run.require_search()
    batches, truth = _batches(run), None
    if source is not None:
        found = run.source(source)
        batches = [names for names in batches if names[0].startswith(found.kind)]
        batches.sort(key=lambda names: _miss(run, names, found))
        truth = run.truth_of(found)
    if not batches:
        raise InputError(f"{run.path} holds no search chains")
    traces: list[Trace] = [dict(run.store["search"]["chains"][n]) for n in batches[0][:chains]]
    for trace in traces:
        trace["SNR"] = np.sqrt(2 * np.maximum(trace["log_likelihood"], 0))
    injected = dict(truth.parameters) if truth else {}
    if truth and run.job["noise"]["level"] == "fixed":  # else the search had its own noise level
        injected["SNR"] = truth.snr

    names = [name for name in (*_SHOWN, "SNR") if name in traces[0]]
    figure, grid = panels(len(names), 3 if len(names) > 4 else 2, 2.3)
    for axes, name in zip(grid, names, strict=True):
        visited = np.concatenate([trace[name] for trace in traces])
        values = beside(name, visited, visited)
        if name in injected:
            injected[name] = beside(name, injected[name], visited)
        ends = [values.min(), values.max(), injected.get(name, values[-1])]
        scale = Scale.of(name, values, ends)
        style = "." if name.startswith("ecliptic") else "-"  # the sky hops between its modes
        for trace, colour in zip(traces, cycle(COLOURS)):
            points = scale(beside(name, trace[name], visited))
            axes.plot(trace["step"], points, style, color=colour, lw=0.7, ms=2)
        if name in injected:
            axes.axhline(scale(injected[name]), color="black", linestyle="--", label="injected")
        if name == "SNR" and source is None:
            threshold = np.sqrt(2 * run.store["search"]["threshold"])
            scale = Scale.of(name, values, [*ends, threshold])
            axes.axhline(scale(threshold), color="black", linestyle=":", label="threshold")
        scale.apply(axes, "y")
        axes.set_xlabel("step", fontsize=9)
        if run.job["search"]["schedule"] == "paper":
            axes.set_xlim(*traces[0]["step"][[0, -1]])
            logarithmic(axes, "x")
        else:
            axes.locator_params("x", nbins=4)
    legend(figure)
    return figure
