"""The template bank, and the triggers that scanning some data with it gives."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from hpcmbh.likelihood.multirate import Multirate
from hpcmbh.physics.waveform import END_BANDWIDTH, FREQUENCY
from hpcmbh.search.scan import KEPT_POWER, Scanner
from hpcmbh.search.templates import place, select

MINIMAL_MATCH = 0.85
"""Between a draw from the prior and its nearest template, over the band that a scan keeps."""
_MOST_BEND = 15.0
"""In rad. The number of templates grows in proportion, and so does the share of a long inspiral
that they keep. This keeps all of a chirp mass above 1e5 in TDI, for about 450 templates."""
# Twice the draws add a third more templates, all in corners that hold 2% of the prior. Only the
# nearest in chirp mass can match, and comparing with more of them changes no bank.
_DRAWS, _NEIGHBOURS = 6000, 96
# However many binaries merge after the data, this share of the draws is kept for those within them.
_MERGING_SHARE = 0.75
# Triggers count as at one time if they are in the same one of so many cells of the prior.
_TRIGGERS, _TIME_CELLS = 24, 300
# Noise passes a ln L of x, which is about 20 here, with a chance of (1 + x) exp(-x) in each trial.
_NOISE_TAIL = 21.0


class Triggers(NamedTuple):
    """The ``positions`` at which some data look most like a source, best first.

    ``shapes`` are those of the best at each time or frequency. The data have ``triggered`` if the
    best of all is higher than noise gives in about one scan of four.
    """

    positions: np.ndarray
    shapes: np.ndarray
    triggered: bool


def place_templates(data: Multirate) -> np.ndarray:
    """Return the positions of a bank for a chirp's prior, in this noise and span."""
    scanner, prior = Scanner(data), data.prior
    unit = np.random.default_rng(0).random((_DRAWS, prior.dimension))
    if "chirp_mass" in prior.ranges:  # a uniform prior would leave its light end with few draws
        ratio = np.divide(*prior.ranges["chirp_mass"][::-1])
        unit[:, 0] = (ratio ** unit[:, 0] - 1) / (ratio - 1)
    earliest, latest = prior.ranges["coalescence_time"]
    merging = (prior.grid.end - earliest) / (latest - earliest)
    if 0 < merging < _MERGING_SHARE and prior.waveform.axis == "frequency":
        time = unit[:, scanner.time_index]
        time[:] = np.interp(time, [0, _MERGING_SHARE, 1], [0, merging, 1])
    draws = prior.from_unit(unit)
    draws = draws[np.argsort(draws[:, 0])]
    tables = np.array([scanner.template(position) for position in draws])
    bands = np.array([select(table, *KEPT_POWER, _MOST_BEND) for table in tables])
    return np.asarray(draws[place(tables, bands, scanner.period, MINIMAL_MATCH, _NEIGHBOURS)])


def chirp_triggers(data: Multirate, bank: np.ndarray) -> Triggers:
    """Scan with each template, and return the best ones at their best times."""
    scanner = Scanner(data)
    scores, positions = map(
        np.array, zip(*(scanner.scan(p, _MOST_BEND) for p in bank), strict=True)
    )
    positions = data.prior.confined(positions[np.argsort(-scores, kind="stable")])
    cells = positions[:, scanner.time_index] / data.prior.widths[scanner.time_index] * _TIME_CELLS
    distinct = positions[np.sort(np.unique(np.round(cells), return_index=True)[1])[:_TRIGGERS]]
    triggered = bool(scores.max() > np.log(_NOISE_TAIL * len(bank)))
    return Triggers(positions[:_TRIGGERS], data.prior.inspect(distinct)[0], triggered)


def line_triggers(data: Multirate) -> Triggers:
    """Return the periodogram's highest peaks, summed over a line's Doppler spread."""
    prior, frequencies = data.prior, data.frequencies
    positions = prior.draw(np.random.default_rng(0), _TRIGGERS)
    low, high = prior.ranges["frequency"]
    inside = slice(*np.searchsorted(frequencies, (low, high)) + np.array([0, 1]))
    power = np.sum(abs(data.filtered[:, inside].astype(complex)) ** 2, axis=0)
    power *= data.product.psd(frequencies[inside])
    middle = prior.source(positions[0], np.ones(4)).shape
    middle[FREQUENCY] = np.sqrt(low * high)
    spread = prior.waveform.coefficients(middle, prior.grid.settings)[END_BANDWIDTH]
    width = 2 * int(spread / frequencies[1] / 2) + 1
    power = uniform_filter1d(power, width)
    peaks = np.flatnonzero(power == maximum_filter1d(power, 2 * width + 1))
    peaks = peaks[np.argsort(-power[peaks])][:_TRIGGERS]
    positions[: len(peaks), 0] = frequencies[inside][peaks]
    # A periodogram is too blunt to rule a line out, so each of its peaks counts as a trigger.
    positions = prior.confined(positions)
    return Triggers(positions, prior.inspect(positions)[0], True)
