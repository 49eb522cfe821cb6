"""Promising places to start a chain, from scans that ignore LISA's motion."""

import numpy as np
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from hpcmbh.likelihood.space import Space
from hpcmbh.likelihood.tiles import Tiles
from hpcmbh.physics.waveform import END_BANDWIDTH, FREQUENCY
from hpcmbh.search.scan import Scanner

SEEDS = 4
# In the frequency bins that `Scanner.cost` counts. They scale with the square root of the data's
# length, which is how the number of distinct chirps grows.
_SURVEY_COST, _CLIMB_COST = 6000, 500
_SURVEY_DRAWS = 1500
_BROAD_COST, _BROAD_PEAKS = 40_000, 24


def _random_fractions(rng: np.random.Generator) -> tuple[float, float]:
    """Keep a random part of a template: a short one is weaker, but forgives wrong masses."""
    kept = rng.uniform(0.35, 0.85)
    lowest = rng.uniform(0.03, 0.95 - kept)
    return lowest, lowest + kept


def _climb(
    scanner: Scanner, space: Space, position: np.ndarray, budget: float, rng: np.random.Generator
) -> tuple[float, np.ndarray]:
    """Improve a seed's masses and spins by scans of random changes, large and small."""
    best, position = scanner.scan(position, (0.15, 0.9))
    stop, intrinsic = scanner.cost + budget, scanner.time_index
    for attempt in range(60):
        if scanner.cost > stop and attempt > 8:
            break
        trial = position.copy()
        trial[0] += rng.standard_normal() * 10 ** rng.uniform(-3.5, -1.2)
        if rng.random() < 0.6:
            change = rng.standard_normal(intrinsic - 1) * 10 ** rng.uniform(-1.5, -0.3)
            trial[1:intrinsic] += change * space.widths[1:intrinsic]
        score, trial = scanner.scan(space.confined(trial[None])[0], (0.15, 0.9))
        if score > best:
            best, position = score, trial
    return best, position


def chirp_seeds(scanner: Scanner, space: Space, rng: np.random.Generator) -> np.ndarray:
    """Scan templates drawn from the prior, and return the best few after climbing from each."""
    draws, scale, found = space.draw(rng, 4 * _SURVEY_DRAWS), np.sqrt(space.grid.size), []
    # Lighter binaries have more cycles, and so need more templates. That would leave too few for
    # the heavy end of a wide prior, so each decade of chirp mass is surveyed by itself.
    draws = draws[np.argsort(rng.standard_exponential(len(draws)) * np.exp(0.7 * draws[:, 0]))]
    low, high = np.quantile(draws[:, 0], [0.02, 0.98])
    parts = max(round((high - low) / np.log(10)), 1)
    decades = np.digitize(draws[:, 0], np.linspace(low, high, parts + 1)[1:-1])
    surveys = [(draws[decades == decade], 1 / (1 + decade)) for decade in range(parts)]
    # The heaviest corner of a prior has little volume, and its scans cost little.
    corner = draws[:, 0] > np.quantile(draws[:, 0], 0.9)
    heaviest_first = np.argsort(
        rng.standard_exponential(corner.sum()) / np.exp(4 * draws[corner, 0])
    )
    for positions, share in [*surveys, (draws[corner][heaviest_first], 0.2)]:
        stop = scanner.cost + _SURVEY_COST * scale * share
        for position in positions[:_SURVEY_DRAWS]:
            found.append(scanner.scan(position, _random_fractions(rng)))
            if scanner.cost > stop:
                break
    found.sort(key=lambda scored: -scored[0])
    climbed = [_climb(scanner, space, seed, _CLIMB_COST * scale, rng) for _, seed in found[:SEEDS]]
    return np.array([seed for _, seed in sorted(climbed, key=lambda scored: -scored[0])])


def broad_noise_peaks(tiles: Tiles, rng: np.random.Generator) -> np.ndarray:
    """Return the best times of the best templates from the prior, each time once.

    A search climbs to the highest peaks of the noise. A sampler's time goes on the broadest.
    """
    scanner, space, found = Scanner(tiles), tiles.space, []
    for position in space.draw(rng, _SURVEY_DRAWS):
        found.append(scanner.scan(position))
        if scanner.cost > _BROAD_COST * np.sqrt(space.grid.size):
            break
    positions = np.array([position for _, position in sorted(found, key=lambda own: -own[0])])
    positions = space.confined(positions)
    cells = np.round(positions[:, scanner.time_index] / space.widths[scanner.time_index] * 300)
    return positions[np.sort(np.unique(cells, return_index=True)[1])[:_BROAD_PEAKS]]


def line_seeds(tiles: Tiles, rng: np.random.Generator) -> np.ndarray:
    """Return positions at the periodogram's highest peak, and at some of its other high ones."""
    space, frequencies = tiles.space, tiles.frequencies
    seeds = space.draw(rng, 2 * SEEDS)
    low, high = (space.record[0][edge][FREQUENCY] for edge in ("low", "high"))
    inside = slice(*np.searchsorted(frequencies, (low, high)) + np.array([0, 1]))
    power = np.sum(abs(tiles.filtered[:, inside].astype(complex)) ** 2, axis=0)
    power *= tiles.product.psd(frequencies[inside])
    middle = space.source(seeds[0], np.ones(4)).shape
    middle[FREQUENCY] = np.sqrt(low * high)
    spread = space.waveform.coefficients(middle, space.grid.settings)[END_BANDWIDTH]
    width = 2 * int(spread / frequencies[1] / 2) + 1
    power = uniform_filter1d(power, width)
    peaks = np.flatnonzero(power == maximum_filter1d(power, 2 * width + 1))
    peaks = peaks[np.argsort(-power[peaks])][: 6 * SEEDS]
    chosen = np.append(peaks[:2], rng.permutation(peaks[2:]))[: len(seeds)]
    seeds[: len(chosen), 0] = frequencies[inside][chosen]
    return seeds
