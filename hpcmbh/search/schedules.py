"""One annealing chain from start to freeze: Cornish & Porter's schedules, and the adaptive one."""

from typing import Literal

import numpy as np

from hpcmbh.likelihood.heterodyne import heterodyned
from hpcmbh.likelihood.model import Member, Model, source_at
from hpcmbh.likelihood.multirate import Multirate
from hpcmbh.priors.prior import Prior
from hpcmbh.sampling.moves import Move
from hpcmbh.sampling.quadratic import fits
from hpcmbh.sampling.target import POSITION, Amplitudes
from hpcmbh.search.annealer import FROZEN, ROAMING, Annealer, Peak
from hpcmbh.search.modes import any_sky, sky_twins
from hpcmbh.search.scan import Scanner
from hpcmbh.search.side_peaks import along_ridge, race, slipped

Annealing = Literal["frequency", "simulated"]

# The paper's settings (sections 4.2 and 5.1).
_SEARCH_STEPS, _COOLING_STEPS, _FREEZE_STEPS = 20_000, 10_000, 10_000
_HEAT_INDEX, _THERMOSTAT_SNR, _FIRST_CUT = 2.0, 20.0, 4e-5
# The multirate likelihood errs by more than this share of a signal's power anyway.
_NEGLIGIBLE_POWER = 5e-4
# These were set with the sizes in side_peaks.py. A source of SNR 8 is barely held on its peak.
_SKIES, _RACED_SKIES, _RACED_SLIPS, _BLOCKS, _BLOCK_STEPS, _HOTTEST_SNR = 48, 8, 18, 6, 96, 8.0
# The data are heterodyned again while that gains more than their error, as a share of ln L.
_MOST_CENTRES, _WORTH_CENTRING = 5, 0.02


class SearchChain(Annealer):
    """An annealer on the multirate likelihood, with the moves that a blind search needs."""

    def __init__(
        self,
        data: Multirate,
        prior: Prior,
        rng: np.random.Generator,
        form: Amplitudes = Amplitudes.MAXIMISE_ALL,
    ) -> None:
        member = Member.multirate(data, prior, _NEGLIGIBLE_POWER, amplitudes=form)
        super().__init__(Model([member]), prior, rng)
        self._data, self._cut = data, np.inf
        self._scanner = Scanner(data) if data.prior.waveform.kind == "mbhb" else None

    def _cut_at(self, frequency: float) -> None:
        """Change where templates stop. That changes F, so the best so far is forgotten."""
        if frequency != self._cut:
            self._cut = frequency
            self.model.cut_at(frequency)
            self.start(self.position[None])

    def _leap(self, position: np.ndarray, heat: float) -> None:
        """Offer a position with its coalescence time maximised."""
        if self._scanner and np.isfinite(self.prior.inspect(position[None])[1][0]):
            moved = self._scanner.scan(position, cut=self._cut)[1]
            self.offer(any_sky(self.prior, moved, 3, self.rng), heat)

    def paper(self, annealing: Annealing) -> Peak:
        """Anneal from a random start by Eq. 50, or by Eqs. 54 to 56, and then freeze."""
        prior, rng, block, top = self.prior, self.rng, 40, _FIRST_CUT
        self.start(prior.draw(rng, 1))
        if self._scanner:
            top = max(self._scanner.frequency_below(draw, 1.0) for draw in prior.draw(rng, 200))
        for step in range(0, _SEARCH_STEPS + _FREEZE_STEPS, block):
            if step > _SEARCH_STEPS:
                fraction = block / (_SEARCH_STEPS + _FREEZE_STEPS - step)
                heat: float = self.trace[-1][1] ** (1 - fraction) * FROZEN**fraction
            elif annealing == "simulated":
                heat = 10 ** (_HEAT_INDEX * max(1 - step / _COOLING_STEPS, 0))
            else:
                cut = top * (_FIRST_CUT / top) ** (1 - step / _SEARCH_STEPS)
                self._cut_at(cut if step < _SEARCH_STEPS else np.inf)
                heat = self.thermostat(_THERMOSTAT_SNR)
            if step % (2 * block) == 0:
                errors = np.sqrt(np.diag(self.reshape(heat)))
            if step < (_COOLING_STEPS if annealing == "simulated" else _SEARCH_STEPS):
                nearby = self.position
                nearby[:-3] += 30 ** rng.random() * rng.normal(0, errors[:-3])
                for position in (nearby, *prior.draw(rng, 2)):
                    self._leap(position, heat)
            self.run(block, heat)
        # A chain that locks on early keeps its first sky, so the others are tried at the end.
        return self._finish(self._escape(self.best), "simulated")

    def adaptive(self, seeds: np.ndarray, annealing: Annealing) -> Peak:
        """Anneal briefly from each seed, take the best past its side peaks, and freeze it."""
        peaks = []
        for seed in seeds:
            self.start(any_sky(self.prior, seed, _SKIES, self.rng))
            near = self._near(self.best)
            near.start(self.position[None])
            peaks += [self.best, self._judged(_cool(near))]
        return self._finish(self._escape(min(peaks, key=Peak.depth)), annealing)

    def within_prior(self, peak: Peak) -> Peak:
        """Return a peak whose distance or amplitude the prior allows, if one is about as high.

        Where the data measure only one polarisation, a wrong sky fits as well with a wrong scale.
        """
        if self.prior.allows_scale(source_at(self.prior, peak.row)):
            return peak
        held = SearchChain(self._data, self.prior, self.rng, Amplitudes.MAXIMISE_WITHIN)
        other = held.adaptive(
            peak.row[None, POSITION : POSITION + self.prior.dimension], "simulated"
        )
        return other if other.log_likelihood > (1 - _WORTH_CENTRING) * peak.log_likelihood else peak

    def verified(self, peak: Peak) -> float:
        """Return a peak's ln L, or the exact one if that is under half as high.

        A false peak of the multirate likelihood would otherwise hide a fainter source that is real.
        """
        product = self._data.product
        signal = product.grid.spectrum(source_at(self.prior, peak.row))
        exact = max(product(self._data.residual, signal), 0) ** 2 / (
            2 * product(signal, signal) or 1
        )
        return peak.log_likelihood if 2 * exact > peak.log_likelihood else exact

    def _near(self, peak: Peak) -> Annealer:
        """Return a chain on the data heterodyned by a peak's signal. A line needs no such help."""
        model, data, moves = self.model, self._data, ROAMING
        if self._scanner:
            rule, values = heterodyned(data, source_at(self.prior, peak.row))
            form = model.groups[0].amplitudes
            model = Model([Member.coarse(data.product, self.prior, rule, values, amplitudes=form)])
            moves = ROAMING | {Move.PRIOR: 0.0}  # far away, these data give only false peaks
        near = Annealer(model, self.prior, self.rng, moves)
        near.trace = self.trace
        return near

    def _judged(self, peak: Peak) -> Peak:
        """Return a heterodyned chain's peak as this likelihood, which holds anywhere, has it.

        A sky on which LISA is nearly blind magnifies the other's errors, so more are tried.
        """
        position = peak.row[POSITION : POSITION + self.prior.dimension]
        values, rows = fits(self.model, any_sky(self.prior, position, _RACED_SKIES, self.rng))
        return Peak(float(values.max()), rows[np.argmax(values)])

    def _escape(self, peak: Peak) -> Peak:
        """Try a peak's neighbours in mass, spin and sky, and then those of any that is higher."""
        prior, rng = self.prior, self.rng
        for _ in range(_MOST_CENTRES):
            near, position = self._near(peak), peak.row[POSITION : POSITION + prior.dimension]
            if prior.waveform.axis == "frequency":
                position = along_ridge(near.model, prior, peak, rng)
                others = any_sky(prior, position, _RACED_SKIES, rng)
            else:
                others = slipped(near.model, prior, peak, _RACED_SKIES + _RACED_SLIPS, rng)
            near.resume(
                race(near.model, prior, np.vstack([sky_twins(prior, position), others]), rng)
            )
            coldest = max(0.2, 1e-4 * _cool(near).log_likelihood)
            found = self._judged(near.freeze(near.thermostat(_THERMOSTAT_SNR), coldest))
            gain = found.log_likelihood - peak.log_likelihood
            peak = min(peak, found, key=Peak.depth)
            if gain < 1 + _WORTH_CENTRING * peak.log_likelihood:
                break
        return peak

    def _finish(self, peak: Peak, annealing: Annealing) -> Peak:
        """Anneal a peak on this likelihood, and freeze it as far as its accuracy warrants."""
        self.resume(peak)
        if self._scanner and annealing == "frequency":
            for share in (0.7, 0.95):
                self._cut_at(self._scanner.frequency_below(self.position, share) or np.inf)
                self.reshape(heat := self.thermostat(_THERMOSTAT_SNR))
                self.run(_BLOCK_STEPS, heat)
            self._cut_at(np.inf)
        self.resume(min(peak, self.best, key=Peak.depth))
        heat = max(1, 1e-3 * peak.log_likelihood)
        return self.freeze(heat, max(heat / 10, 0.2))


def _cool(chain: Annealer) -> Peak:
    """Cool under a thermostat that rises to the paper's effective SNR, and return the best peak."""
    for snr in np.geomspace(_HOTTEST_SNR, _THERMOSTAT_SNR, _BLOCKS):
        chain.reshape(heat := chain.thermostat(snr))
        chain.run(_BLOCK_STEPS, heat)
    return chain.best
