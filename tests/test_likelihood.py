"""Each fast likelihood against the exact one, for every waveform."""

import dataclasses
import functools

import numpy as np
import pytest
from scipy import stats

from hpcmbh.data.decimate import PASSBAND, decimated
from hpcmbh.data.noise_estimate import estimate_noise
from hpcmbh.data.stream import Stream
from hpcmbh.job.resolve import resolve
from hpcmbh.likelihood.heterodyne import heterodyned
from hpcmbh.likelihood.model import Member, Model, row_of, source_at
from hpcmbh.noise.model import Noise
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.waveform import COALESCENCE_TIME
from hpcmbh.pipeline.blocks import Block, block_model, build_roqs
from hpcmbh.pipeline.errors import untrained
from hpcmbh.pipeline.observation import Observation
from hpcmbh.pipeline.segments import Residual, Segment, multirate
from hpcmbh.priors.prior import Prior
from hpcmbh.sampling.chain import Chain
from hpcmbh.sampling.quadratic import fits, log_likelihoods
from hpcmbh.sampling.target import AMPLITUDES, GROUP, POSITION, POWER, SOURCE_SIZE, Amplitudes
from hpcmbh.search.modes import plateau
from hpcmbh.simulation.simulate import simulate_job

TDI = {
    "detector": "lisa",
    "noise": "sangria",
    "data": {"start": 4e6, "duration": "12 d", "cadence": 10},
}
NEAR = {"luminosity_distance": (1e-3, 1e6)}
NO_SOURCES = np.zeros((0, SOURCE_SIZE))
MERGERS = {"prior": {"total_mass": [2e5, 3e7]}}
LINES = {"count": 1, "prior": {"frequency": [1e-3, 3e-3]}}
JOBS = {
    "pn2": ("case-a", "mbhb"),
    "newtonian": ("mbhb-dwd", "mbhb"),
    "monochromatic": ("mbhb-dwd", "dwd"),
    "coloured monochromatic": (
        {"data": {"duration": "0.3 yr"}, "sources": {"mbhb": {"count": 0}, "dwd": LINES}},
        "dwd",
    ),
    "phenomd": (TDI | {"sources": {"mbhb": MERGERS}}, "mbhb"),
    "phenomhm": (TDI | {"sources": {"mbhb": MERGERS | {"waveform": "phenomhm"}}}, "mbhb"),
    "drifting": (TDI | {"sources": {"mbhb": {"count": 0}, "dwd": LINES}}, "dwd"),
}


@functools.cache
def noise_only(name):
    given, kind = JOBS[name]
    job = resolve(given, overrides=["data.injections=[]", "noise.level=fixed"])[0]
    observation = Observation(job, simulate_job(job)[0])
    return observation, observation.priors[kind]


def whole(observation, kind="mbhb"):
    return multirate(observation, Segment(kind), Residual([], Noise()))


def drawn(observation, prior, rng, snr):
    """A prior draw that merges well inside the data, or after them."""
    while True:
        source = prior.draw_source(rng)
        if prior.waveform.kind == "dwd" or source.shape[COALESCENCE_TIME] > prior.grid.start + 3e4:
            source.amplitudes[:] *= snr / observation.product(Noise()).snr(
                observation.grid.spectrum(source)
            )
            return source


def terms(model, row, others=NO_SOURCES):
    """Return (d|h), (h|h) and the offset, as the fast likelihood has them."""
    rows = np.tile(row, (3, 1))
    rows[:, AMPLITUDES:POWER] *= [[1], [2], [3]]
    values = log_likelihoods(model, rows, int(row[GROUP]), others)
    return np.linalg.solve([[n, -n * n / 2, 1] for n in (1, 2, 3)], values)


@pytest.mark.parametrize("name", JOBS)
def test_the_multirate_likelihood_follows_the_exact_inner_products_across_the_prior(name):
    observation, prior = noise_only(name)
    product, rng = observation.product(Noise()), np.random.default_rng(1)
    tiles = whole(observation, prior.waveform.kind)
    model, errors = Model([Member.multirate(tiles, tiles.prior, 0.0, count=(0, 2))]), []
    for _ in range(30):
        source = drawn(observation, prior, rng, 1.0)
        row = row_of(prior, source)
        linear, square, _ = terms(model, row)
        beside = terms(model, row, row[None])[0]
        exact = product(observation.data, observation.grid.spectrum(source))
        errors.append([linear - exact, square - 1, linear - beside - 1])
    assert np.all(np.quantile(np.abs(errors), 0.8, axis=0) < 0.025)
    assert np.abs(errors)[:, 0].max() < 0.1


@pytest.mark.parametrize("name", JOBS)
def test_reduced_bases_give_the_exact_likelihood_of_two_overlapping_loud_sources(name):
    quiet, prior = noise_only(name)
    rng = np.random.default_rng(2)
    first = drawn(quiet, prior, rng, 150.0)
    while not prior.allows_scale(first):
        first = drawn(quiet, prior, rng, 150.0)
    turned = {"inclination": np.pi - first.parameters()["inclination"], "psi": 0.3}
    nudge = np.array([0, 0, 0, 0, 3000.0, 2e-7, 0, 0.3, 0]) * (first.shape != 0)
    sources = [first, Source.from_parameters(first.waveform, first.parameters() | turned)]
    sources[1].shape[:] = first.shape + nudge
    strain = quiet.stream.strain + quiet.grid.series(sources)
    observation = Observation(quiet.job, dataclasses.replace(quiet.stream, strain=strain))
    block = Block(sources, Noise(), [0, 1])
    roqs = build_roqs(observation, block)
    model, product = block_model(observation, block, roqs), observation.product(Noise())
    references = sum(map(observation.spectrum, sources))
    for rows in zip(*(own.starts[:10] for own in roqs), strict=True):
        rows = np.array(rows)
        rows[:, GROUP] = 0, 1
        parts = [terms(model, row, rows[:i]) for i, row in enumerate(rows)]
        fast = sum(linear - square / 2 + offset for linear, square, offset in parts)
        change = sum(observation.grid.spectrum(source_at(prior, row)) for row in rows) - references
        # These draws are four times hotter than the posterior.
        assert fast == pytest.approx(
            product.log_likelihood(observation.data - references, change), abs=0.1
        )


@pytest.mark.parametrize("coarse", [False, True])
def test_draws_that_a_basis_cannot_represent_are_found_however_few(coarse):
    quiet, prior = noise_only("phenomd")
    source = drawn(quiet, prior, np.random.default_rng(9), 300.0)
    stream = dataclasses.replace(quiet.stream, strain=quiet.grid.series([source]))
    observation, block = (
        Observation(quiet.job, stream),
        Block([source], Noise(), [0], fineness=1e-4**coarse),
    )
    roqs = build_roqs(observation, block)
    chain = Chain(block_model(observation, block, roqs))
    rows = np.vstack([roqs[0].starts[:20], *[row_of(prior, source)] * 2000])
    draws = np.array([chain.place(row[None]).copy() for row in rows])
    assert list(untrained(observation, block, roqs, draws)) == [0] * coarse


@pytest.mark.parametrize("name", ["pn2", "phenomd", "phenomhm"])
def test_heterodyned_data_give_the_exact_products_of_signals_near_their_reference(name):
    quiet, prior = noise_only(name)
    product, rng, errors = quiet.product(Noise()), np.random.default_rng(11), []
    for _ in range(10):
        reference = drawn(quiet, prior, rng, 100.0)
        strain = quiet.stream.strain + quiet.grid.series([reference])
        observation = Observation(quiet.job, dataclasses.replace(quiet.stream, strain=strain))
        rule, values = heterodyned(whole(observation), reference)
        other = dataclasses.replace(reference, shape=reference.shape * [1.0001, *[1] * 6, 0.9, 0.9])
        signal, exact = rule.values(quiet.grid, other), quiet.spectrum(other)
        fast = np.sum(values * signal).real, rule.power(signal)
        errors.append(np.subtract(fast, [product(observation.data, exact), product(exact, exact)]))
    assert np.all(np.quantile(np.abs(errors), 0.8, axis=0) < 0.03 * 100**2)


@pytest.mark.parametrize("name", ["pn2", "phenomd", "phenomhm"])
def test_masked_samples_count_for_nothing_and_a_signal_is_windowed_around_them(name):
    quiet, prior = noise_only(name)
    stream, source = quiet.stream, drawn(quiet, prior, np.random.default_rng(12), 100.0)
    source.shape[COALESCENCE_TIME] = stream.start + 0.8 * stream.duration
    mask = abs(np.arange(stream.size) / stream.size - 0.76) > 0.002
    clean, spoilt = (
        Observation(quiet.job, dataclasses.replace(stream, strain=strain, mask=mask))
        for strain in (stream.strain, np.where(mask, stream.strain, 1e-15))
    )
    assert np.array_equal(clean.data, spoilt.data) and len(clean.grid.gaps) == 1
    grid, product, spectrum = clean.grid, clean.product(Noise()), clean.spectrum(source)
    assert product.snr(spectrum - grid.transform(grid.series([source]))) < 0.1
    assert product.snr(spectrum) < product.snr(quiet.spectrum(source))
    before, after = (estimate_noise(own.stream).at(grid.frequencies) for own in (quiet, spoilt))
    assert abs(np.median(np.log(after / before))) < 0.05


def test_a_slow_chirp_that_crosses_short_data_between_two_samples_makes_no_false_peak():
    later = {"prior": {"total_mass": [5e6, 5e7], "coalescence_time": ["10 d", "33 d"]}}
    job = resolve(TDI | {"data": {"duration": "3 d", "cadence": 15}, "sources": {"mbhb": later}})[0]
    tiles = whole(Observation(job, simulate_job(job)[0]))
    prior = Prior(tiles.prior.waveform, {**tiles.prior.ranges, **NEAR}, tiles.prior.grid)
    model = Model([Member.multirate(tiles, prior, 0.0)])
    # F is half a chi-squared of four degrees, which passes this once in 1e11 tries.
    assert fits(model, prior.draw(np.random.default_rng(0), 3000))[0].max() < 29


def test_a_plateau_does_not_depend_on_the_group_that_its_rows_came_from():
    observation, prior = noise_only("phenomd")
    source, spreads = drawn(observation, prior, np.random.default_rng(9), 50.0), []
    for group in (0, 1):
        row = row_of(prior, source)
        row[GROUP], row[POWER] = group, 50.0**2
        rng = np.random.default_rng(0)
        spreads.append(plateau(observation.product(Noise()), prior, source, row[None], rng))
    assert np.array_equal(*spreads) and np.ptp(spreads[0][:, POSITION]) > 0


def test_a_frequency_domain_signal_is_windowed_as_its_series_would_be():
    observation, prior = noise_only("phenomd")
    grid, product, rng = observation.grid, observation.product(Noise()), np.random.default_rng(3)
    for time in grid.start + np.array([1e4, 1e5, 5e5, grid.end - grid.start - 8e3, 2e6]):
        source = prior.draw_source(rng)
        source.shape[COALESCENCE_TIME] = time
        spectrum = grid.spectrum(source)
        assert product.snr(spectrum - grid.transform(grid.series([source]))) < 2e-4 * product.snr(
            spectrum
        )


def test_a_merger_long_after_the_data_does_not_wrap_round_into_them():
    observation, prior = noise_only("phenomd")
    grid, product = observation.grid, observation.product(Noise())
    source = prior.draw_source(np.random.default_rng(6))
    snrs = []
    for spans in np.arange(1.2, 3.6, 0.4):
        source.shape[COALESCENCE_TIME] = grid.start + spans * (grid.end - grid.start)
        snrs.append(product.snr(grid.spectrum(source)))
    assert np.all(np.diff(snrs) < 0)


def test_a_spectrum_in_pieces_is_the_whole_one_wherever_the_merger_falls():
    observation, prior = noise_only("phenomd")
    grid, rng = observation.grid, np.random.default_rng(10)
    sources = [prior.draw_source(rng) for _ in range(30)]
    for source in sources:
        source.shape[COALESCENCE_TIME] = rng.uniform(grid.start, 2 * grid.end - grid.start)
    joined = np.zeros((len(sources), *observation.data.shape), complex)
    for band, spectra in grid.pieces(sources):
        joined[..., band] = spectra
    for source, spectrum in zip(sources, joined, strict=True):
        assert observation.product(Noise()).snr(spectrum - grid.spectrum(source)) < 1e-6


@pytest.mark.parametrize("sharp", [False, True])
@pytest.mark.parametrize(("noise", "cadence"), [("lisa-2007", 300), ("sangria", 15)])
def test_tiles_make_no_false_peak_of_noise_anywhere_in_a_wide_prior(noise, cadence, sharp):
    ranges = {"total_mass": [1e5, 4e8], "coalescence_time": [0, "30 d"]}
    data = {"duration": "7 d", "cadence": cadence}
    job = resolve({"noise": noise, "data": data, "sources": {"mbhb": {"prior": ranges}}})[0]
    observation = Observation(job, simulate_job(job)[0]).part(-np.inf, np.inf, sharp)
    tiles, count = whole(observation), 10_000
    model = Model([Member.multirate(tiles, tiles.prior, 1e-5, amplitudes=Amplitudes.MAXIMISE_ALL)])
    highest = fits(model, tiles.prior.draw(np.random.default_rng(7), count))[0].max()
    assert 2 * highest < stats.chi2(4).isf(1e-4 / count)


def test_tiles_count_a_chirps_beat_with_its_alias_in_its_power_and_in_its_neighbours():
    ranges = {"total_mass": [7e5, 3e6], "coalescence_time": ["10 d", "25 d"]}
    job = resolve(
        {"data": {"duration": "30 d", "cadence": 300}, "sources": {"mbhb": {"prior": ranges}}}
    )[0]
    observation, rng = Observation(job, simulate_job(job)[0]), np.random.default_rng(8)
    tiles = whole(observation)
    model = Model([Member.multirate(tiles, tiles.prior, 1e-5)])
    for _ in range(60):
        row = row_of(tiles.prior, drawn(observation, tiles.prior, rng, 1.0))
        (alone, power, _), beside = terms(model, row), terms(model, row, row[None])[0]
        assert power == pytest.approx(1, abs=0.15)
        assert alone - beside == pytest.approx(power, abs=0.01)


@pytest.mark.parametrize("name", JOBS)
def test_positions_round_trip_and_their_density_is_that_of_the_draws(name):
    prior, rng = noise_only(name)[1], np.random.default_rng(4)
    positions = prior.draw(rng, 4000)
    shapes, log_priors = prior.inspect(positions)
    again = np.array([prior.position(shape) for shape in shapes[:100]])
    assert abs((again - positions[:100]) / prior.widths).max() < 1e-8
    # The mean of 1 / density over draws in a box is the box's volume, if the prior covers it.
    low, high = np.quantile(positions, [0.2, 0.8], axis=0)
    inverse = np.all((positions > low) & (positions < high), axis=1) * np.exp(-log_priors)
    covered = np.isfinite(prior.inspect(rng.uniform(low, high, (4000, prior.dimension)))[1]).mean()
    assert abs(inverse.mean() - covered * np.prod(high - low)) < 5 * stats.sem(inverse)


def test_simulated_noise_has_unit_variance_against_a_template_despite_its_edges():
    observation, prior = noise_only("pn2")
    product = observation.product(Noise())
    template = observation.grid.spectrum(drawn(observation, prior, np.random.default_rng(5), 1.0))
    job, count = resolve("case-a", overrides=["data.injections=[]"])[0], 150
    streams = (simulate_job(job, index)[0] for index in range(count))
    values = [product(observation.grid.transform(stream.strain), template) for stream in streams]
    assert abs(np.std(values) - 1) < 4.5 / np.sqrt(2 * count) + 0.05  # the ramps lower it a little


@pytest.mark.parametrize("factor", [2, 3, 7])
def test_decimation_keeps_its_passband_and_stops_aliases(factor):
    times = np.arange(6001.0)
    kept, aliased = (np.sin(2 * np.pi * f / factor * times) for f in (0.99 * PASSBAND, 0.61))
    result = decimated(Stream(0.0, 1.0, ("I",), (kept + aliased)[None]), factor)
    assert result.cadence == factor
    assert abs(result.strain[0] - kept[::factor])[25:-25].max() < 3e-6
