"""One search chain from start to freeze: Cornish & Porter's schedules, and the adaptive one."""

from typing import Literal, NamedTuple

import numpy as np

from hpcmbh.likelihood.model import Member, Model
from hpcmbh.likelihood.tiles import Tiles
from hpcmbh.sampling.target import POSITION, Amplitudes
from hpcmbh.search.annealer import CLIMBING, FROZEN, Annealer
from hpcmbh.search.modes import any_sky, images
from hpcmbh.search.ridge import along_ridge
from hpcmbh.search.scan import Scanner
from hpcmbh.search.seeding import chirp_seeds, line_seeds

Annealing = Literal["frequency", "simulated"]

_NEGLIGIBLE_POWER = 5e-4
_SKIES, _CLIMBED_SKIES, _WORTH_CLIMBING = 48, 9, 35.0
_WORTH_EVOLVING, _BLOCK = 28.0, 96

# The paper's settings (sections 4.2 and 5.1).
_SEARCH_STEPS, _COOLING_STEPS, _FREEZE_STEPS = 20_000, 10_000, 10_000
_HEAT_INDEX, _THERMOSTAT_SNR, _FIRST_CUT = 2.0, 20.0, 4e-5


class Outcome(NamedTuple):
    """A chain's ``peaks`` (the sampler's rows, best first), their F, and its `Annealer.trace`."""

    peaks: np.ndarray
    log_likelihoods: np.ndarray
    trace: np.ndarray


class _Search(Annealer):
    """An annealer on tiles, which can also move by FFT to the best coalescence time."""

    def __init__(self, tiles: Tiles, rng: np.random.Generator) -> None:
        member = Member.free(tiles, _NEGLIGIBLE_POWER, amplitudes=Amplitudes.MAXIMISE_ALL)
        super().__init__(Model([member]), tiles.space, rng)
        self.scanner = Scanner(tiles) if tiles.space.waveform.kind == "mbhb" else None
        self._cut = np.inf

    def cut_at(self, frequency: float) -> None:
        """Change where templates stop. That changes F, so the best so far is forgotten."""
        if frequency != self._cut:
            self._cut = frequency
            self.model.cut_at(frequency)
            self.start(self.position[None])

    def any_sky(self, position: np.ndarray, count: int) -> np.ndarray:
        """Return a position, and copies of it with other skies."""
        return any_sky(self.space, position, count, self.rng)

    def leap(self, position: np.ndarray, heat: float) -> None:
        """Offer a position with its coalescence time maximised."""
        if self.scanner and np.isfinite(self.space.inspect(position[None])[1][0]):
            self.offer(self.any_sky(self.scanner.scan(position, cut=self._cut)[1], 3), heat)

    def nearby(self, covariance: np.ndarray) -> np.ndarray:
        """Return a position whose intrinsic coordinates are some standard deviations away."""
        position, reach = self.position, 30 ** self.rng.random()
        change = reach * np.sqrt(np.diag(covariance)) * self.rng.standard_normal(len(position))
        position[:-3] += change[:-3]
        return position


def _paper(chain: _Search, annealing: Annealing) -> list[tuple[float, np.ndarray]]:
    """Anneal from a random start by Eq. 50, or by Eqs. 54 to 56, and then freeze."""
    space, block = chain.space, 40
    chain.start(space.draw(chain.rng, 1))
    top = _FIRST_CUT
    if chain.scanner:
        top = max(chain.scanner.frequency_below(draw, 1.0) for draw in space.draw(chain.rng, 200))
    for step in range(0, _SEARCH_STEPS + _FREEZE_STEPS, block):
        if step > _SEARCH_STEPS:
            fraction = block / (_SEARCH_STEPS + _FREEZE_STEPS - step)
            heat: float = chain.trace[-1][1] ** (1 - fraction) * FROZEN**fraction
        elif annealing == "simulated":
            heat = 10 ** (_HEAT_INDEX * max(1 - step / _COOLING_STEPS, 0))
        else:
            cut = top * (_FIRST_CUT / top) ** (1 - step / _SEARCH_STEPS)
            chain.cut_at(cut if step < _SEARCH_STEPS else np.inf)
            heat = chain.thermostat(_THERMOSTAT_SNR)
        if step % (2 * block) == 0:
            covariance = chain.reshape(heat)
        if step < (_COOLING_STEPS if annealing == "simulated" else _SEARCH_STEPS):
            for position in (chain.nearby(covariance), *space.draw(chain.rng, 2)):
                chain.leap(position, heat)
        chain.run(block, heat)
    # A chain that locks on early keeps its first sky, so the polish begins by trying the others.
    chain.best_log_likelihood, chain.best = _best_sky(
        chain, (chain.best_log_likelihood, chain.best)
    )
    return [_finish(chain)]


def _anneal(chain: _Search, blocks: int, first_snr: float, cuts: np.ndarray | None = None) -> None:
    """Cool under a thermostat that rises from an effective SNR of ``first_snr`` to the paper's."""
    for block, snr in enumerate(np.geomspace(first_snr, _THERMOSTAT_SNR, blocks)):
        if cuts is not None:
            chain.cut_at(cuts[block])
        heat = chain.thermostat(snr)
        covariance = chain.reshape(heat)
        if block % 3 == 1:
            chain.leap(chain.nearby(covariance), heat)
            chain.offer(chain.any_sky(chain.position, 16)[1:], heat)
        chain.run(_BLOCK, heat)


def _other_sky(chain: _Search, peak: tuple[float, np.ndarray]) -> tuple[float, np.ndarray]:
    """Climb greedily from random skies, and return the highest peak of all.

    A long signal's true sky can be a narrow peak, which a hot chain passes over for a broad one.
    """
    climber, heat = Annealer(chain.model, chain.space, chain.rng, CLIMBING), peak[0] / 200
    position = peak[1][POSITION : POSITION + chain.space.dimension]
    # With no merger in the data, the signal is spread over the orbit, and the sky matters most.
    merges = chain.scanner is None or position[chain.scanner.time_index] < chain.space.grid.end
    count = _CLIMBED_SKIES * (1 if merges else 4) if peak[0] > _WORTH_CLIMBING else 1
    for start in chain.any_sky(position, count)[1:]:
        climber.start(start[None])
        # Until the masses and time suit this sky, every step would lead back to the old one.
        for hold_sky in (True, False, False):
            if climber.best_log_likelihood > 0:
                climber.reshape(4 * heat, hold_sky)
                climber.run(64, heat / 2)
        if climber.best_log_likelihood > peak[0]:
            peak = climber.best_log_likelihood, climber.best
    return peak


def _best_sky(chain: _Search, peak: tuple[float, np.ndarray]) -> tuple[float, np.ndarray]:
    """Anneal from each twin of a peak, where the masses and time must change with the sky."""
    position = peak[1][POSITION : POSITION + chain.space.dimension]
    for twin in images(chain.space, position)[1:]:
        chain.start(twin[None])
        if np.isfinite(chain.log_likelihood):
            _anneal(chain, 3, 12.0)
            if chain.best_log_likelihood > peak[0]:
                peak = chain.best_log_likelihood, chain.best
    return _other_sky(chain, peak)


def _finish(chain: _Search) -> tuple[float, np.ndarray]:
    """Freeze the chain's best point, as far as the tiles' accuracy makes worthwhile."""
    chain.source[:] = chain.best
    coldest = max(0.1, 1e-6 * chain.best_log_likelihood)
    chain.freeze(chain.thermostat(_THERMOSTAT_SNR), coldest)
    return chain.best_log_likelihood, chain.best


def _adaptive(chain: _Search, tiles: Tiles, annealing: Annealing) -> list[tuple[float, np.ndarray]]:
    """Anneal briefly from each of a few seeds, and at length from the best of them."""
    rng, scanner, peaks = chain.rng, chain.scanner, []
    for seed in chirp_seeds(scanner, chain.space, rng) if scanner else line_seeds(tiles, rng):
        chain.start(chain.any_sky(seed, _SKIES))
        if np.isfinite(chain.log_likelihood):
            _anneal(chain, 6, 9.0)
            peaks.append((chain.best_log_likelihood, chain.best))
    peaks.sort(key=lambda peak: -peak[0])
    peaks[0] = _best_sky(chain, peaks[0])
    blocks, cuts = 5 * chain.space.dimension, None
    chain.source[:] = peaks[0][1]
    chain.start(chain.position[None])
    if scanner and annealing == "frequency":
        low, high = (scanner.frequency_below(chain.position, share) for share in (0.6, 0.99))
        cuts = np.full(blocks, np.inf)
        if 0 < low < high:
            cuts[: blocks // 3] = np.geomspace(low, high, blocks // 3)
    _anneal(chain, blocks, 7.0, cuts)
    if chain.best_log_likelihood < peaks[0][0]:
        chain.best_log_likelihood, chain.best = peaks[0]
    if chain.space.waveform.axis == "frequency" and chain.best_log_likelihood > _WORTH_EVOLVING:
        stuck = chain.best_log_likelihood, chain.best
        position = chain.best[POSITION : POSITION + chain.space.dimension]
        chain.start(along_ridge(chain.model, chain.space, position, rng)[None])
        if chain.best_log_likelihood < stuck[0]:
            chain.best_log_likelihood, chain.best = stuck
    return [_finish(chain), *peaks[1:]]


def run_chain(
    tiles: Tiles,
    annealing: Annealing,
    schedule: Literal["adaptive", "paper"],
    rng: np.random.Generator,
) -> Outcome:
    """Search the tiles' data for one source."""
    chain = _Search(tiles, rng)
    peaks = _paper(chain, annealing) if schedule == "paper" else _adaptive(chain, tiles, annealing)
    values, rows = zip(*peaks, strict=True)
    return Outcome(np.array(rows), np.array(values), np.array(chain.trace))
