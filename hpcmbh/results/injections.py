"""What an injection campaign shows: how much was found, and whether posteriors are calibrated."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from hpcmbh.physics.angles import beside
from hpcmbh.results.run import Run
from hpcmbh.results.sources import DERIVED
from hpcmbh.results.warnings import NOT_CONVERGED

_SCALES = ("luminosity_distance", "amplitude")


@dataclass(frozen=True)
class Tally:
    """Counts of a campaign's data sets, and then of the sources in those that were analysed.

    ``flagged`` data sets failed a check other than convergence.
    """

    drawn: int
    analysed: int
    failed: int
    unconverged: int
    flagged: int
    found: int
    missed: int
    spurious: int


@dataclass(frozen=True)
class Calibration:
    """The P-P test, by names such as ``"mbhb.chirp_mass"``.

    ``ranks`` holds, for each source found, the posterior probability below its true value. These
    are uniform if the posteriors are right: ``p_values`` are from Kolmogorov-Smirnov tests of
    that, and ``combined`` joins them by Fisher's method.
    """

    ranks: dict[str, np.ndarray]
    p_values: dict[str, float]
    combined: float


def _is_flagged(run: Run) -> bool:
    return any(warning.kind != NOT_CONVERGED for warning in run.warnings)


def tally(campaign: Run) -> Tally:
    """Count what was found, missed and made up."""
    runs = campaign.injections.values()
    found = sum(len(run.matches) for run in runs)
    return Tally(
        drawn=campaign.job["data"]["draw"],
        analysed=len(runs),
        failed=len(campaign.failures),
        unconverged=sum(run.converged is False for run in runs),
        flagged=sum(map(_is_flagged, runs)),
        found=found,
        missed=sum(len(run.truths) for run in runs) - found,
        spurious=sum(len(run.sources) for run in runs) - found,
    )


def calibration(campaign: Run) -> Calibration | None:
    """Run the P-P test, or return None if no source that was found has a posterior."""
    # Rescaling to an SNR takes the distance or amplitude away from its prior.
    untested = DERIVED + (_SCALES if campaign.job["data"].get("snr") else ())
    ranks = defaultdict(list)
    for run in campaign.injections.values():
        for source, truth in run.matches.items() if run.sampled and not _is_flagged(run) else ():
            draws, injected = run.draws(source), run.truths[truth]
            for name, value in injected.parameters.items():
                if name not in untested and len(draws.get(name, ())):
                    laid = beside(name, np.append(draws[name], value), draws[name])
                    below = np.count_nonzero(laid[:-1] < laid[-1])
                    ranks[f"{injected.kind}.{name}"].append((below + 0.5) / (len(draws[name]) + 1))
    if not ranks:
        return None
    from scipy import stats

    p_values = {name: float(stats.kstest(x, "uniform").pvalue) for name, x in ranks.items()}
    combined = float(stats.combine_pvalues(np.maximum(list(p_values.values()), 1e-300)).pvalue)
    return Calibration({name: np.array(x) for name, x in ranks.items()}, p_values, combined)
