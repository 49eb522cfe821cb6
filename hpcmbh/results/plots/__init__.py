"""The report's figures. Each takes a loaded run, and returns a matplotlib `Figure`."""

from hpcmbh.results.plots.campaign import efficiency, errors_against_snr, pp_plot
from hpcmbh.results.plots.data import harmonics, spectrum, time_frequency
from hpcmbh.results.plots.posterior import corner, marginals, source_frame, traces
from hpcmbh.results.plots.sampler import counts_and_noise, fast_likelihood, mixing
from hpcmbh.results.plots.search import search_chains
from hpcmbh.results.plots.sky import sky, sky_area

__all__ = [
    "corner",
    "counts_and_noise",
    "efficiency",
    "errors_against_snr",
    "fast_likelihood",
    "harmonics",
    "marginals",
    "mixing",
    "pp_plot",
    "search_chains",
    "sky",
    "sky_area",
    "source_frame",
    "spectrum",
    "time_frequency",
    "traces",
]
