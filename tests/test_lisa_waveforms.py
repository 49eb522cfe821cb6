"""lisa_vectors.json holds a few draws of benchmarks/peers_waveforms.py."""

import json
from pathlib import Path

import numpy as np
import pytest

from hpcmbh import elementary
from hpcmbh.compiled import jit, pointer
from hpcmbh.physics import waveform as slots
from hpcmbh.physics.constants import SOLAR_MASS_SECONDS
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.registry import find_waveform

PHENOMD, DRIFTING = (
    find_waveform("mbhb", "phenomd", "lisa"),
    find_waveform("dwd", "drifting", "lisa"),
)
VECTORS = json.loads(Path(__file__).with_name("lisa_vectors.json").read_text())
SHAPE = np.array([1.2e6, 0.22, 0.5, 0.3, 2.5e7, 3e-3, 1e-15, 1.0, 0.6])
SETTINGS = np.array([0, 1, 0.3, 0.2, 2.5e9])
MASS = SHAPE[0] * SOLAR_MASS_SECONDS * SHAPE[1] ** -0.6
BAND = np.geomspace(1e-4, 0.19 / MASS, 301)


def basis(waveform, shape, settings, points):
    rows = waveform.rows(np.array(shape), np.array(settings), np.array(points))
    return (rows[2::2] + 1j * rows[3::2]).reshape(2, 2, -1)


def signal(waveform, case):
    inclination, psi, phase = case["angles"]
    named = {"inclination": inclination, "psi": psi, "phase": phase, waveform.scale_name: 1.0}
    source = Source.from_parameters(waveform, named)
    source.shape[:] = case["shape"]
    return source.analytic(np.array(case["settings"]), np.array(case["points"]), 2)


@pytest.mark.parametrize(
    ("name", "case"), [(name, case) for name in ("phenomd", "phenomhm") for case in VECTORS[name]]
)
def test_black_holes_match_lisabeta(name, case):
    # lisabeta's solar mass differs by 1.6e-8, which shows in a long inspiral's phase.
    expected = np.array(case["real"]) + 1j * np.array(case["imaginary"])
    waveform = find_waveform("mbhb", name, "lisa")
    np.testing.assert_allclose(signal(waveform, case), expected, rtol=1e-4)


def test_equal_masses_leave_no_line_beyond_the_ringdown_of_21():
    waveform, shape = find_waveform("mbhb", "phenomhm", "lisa").parts[1], SHAPE.copy()
    shape[[slots.ETA, slots.CHI_2]] = 0.25, -0.3
    mass = shape[0] * SOLAR_MASS_SECONDS * 0.25**-0.6
    sizes = abs(basis(waveform, shape, SETTINGS, np.linspace(0.14, 0.15, 20_001) / mass))[0, 0]
    assert sizes.max() < 100 * np.median(sizes)


@pytest.mark.parametrize("case", VECTORS["drifting"])
def test_white_dwarfs_match_the_ldc_simulator(case):
    error = signal(DRIFTING, case).real - case["real"]
    assert np.linalg.norm(error) < 1e-3 * np.linalg.norm(case["real"])


@pytest.mark.parametrize(
    ("waveform", "points", "step", "sign"),
    [(PHENOMD, BAND, 1e-9, -1), (DRIFTING, np.linspace(0, 3e7, 50), 100.0, 1)],
)
def test_the_track_is_the_slope_of_the_phase(waveform, points, step, sign):
    below, at, above = (waveform.rows(SHAPE, SETTINGS, points + n * step) for n in (-1, 0, 1))
    slope = sign * (above[0] - below[0]) / (4 * np.pi * step)
    if waveform is PHENOMD:
        time_left = abs(SHAPE[slots.COALESCENCE_TIME] - at[1])
        assert np.all(abs(slope - at[1]) < 1e-3 * time_left + 1)
    else:
        np.testing.assert_allclose(slope, at[1], rtol=1e-8)


@jit
def _follow(addresses, shape, settings, coefficients, point):
    c = pointer(coefficients, 0)
    slots.call_prepare(addresses[0], pointer(shape, 0), pointer(settings, 0), c)
    return slots.call_follow(addresses[1], c, point)


@pytest.mark.parametrize(("waveform", "points"), [(PHENOMD, BAND[::30]), (DRIFTING, [0.0, 2e7])])
def test_follow_gives_the_track(waveform, points):
    coefficients = np.zeros(slots.COEFFICIENT_COUNT)
    followed = [_follow(waveform.addresses, SHAPE, SETTINGS, coefficients, p) for p in points]
    np.testing.assert_allclose(followed, waveform.rows(SHAPE, SETTINGS, np.array(points))[1], 1e-12)


def test_phenomd_is_finite_everywhere_and_ends():
    rng = np.random.default_rng(0)
    points = np.r_[0.0, 1e-300, np.geomspace(1e-12, 1e6, 200), 1e300]
    for _ in range(300):
        shape = SHAPE.copy()
        shape[:2] = 10 ** rng.uniform(3, 9), rng.choice([0.25, rng.uniform(0.005, 0.25)])
        shape[2:4] = rng.uniform(-1.5, 1.5, 2).clip(-1, 1)
        rows = PHENOMD.rows(shape, SETTINGS, points)
        assert np.isfinite(rows).all()
        assert not rows[2:, points > 0.2 * shape[1] ** 0.6 / shape[0] / SOLAR_MASS_SECONDS].any()


@pytest.mark.parametrize("slot", [0, 1, 2, 3, 7, 8])
def test_phenomd_has_no_numerical_noise(slot):
    shapes = np.tile(SHAPE, (3, 1))
    shapes[:, slots.COALESCENCE_TIME] = 1e5
    shapes[:, slot] *= 1 + 1e-10 * np.arange(3)
    first, second, third = (basis(PHENOMD, shape, SETTINGS, BAND) for shape in shapes)
    assert np.all(abs(first - 2 * second + third) < 1e-9 * abs(second).max(axis=(0, 1)))


def test_a_third_of_a_turn_permutes_the_michelsons():
    turned = SETTINGS + np.eye(5)[slots.INITIAL_ROTATION] * 2 * np.pi / 3
    (a, e), (new_a, new_e) = (basis(PHENOMD, SHAPE, s, BAND) for s in (SETTINGS, turned))
    # (X, Y, Z) becomes (Y, Z, X).
    assert np.all(abs(new_a - (np.sqrt(3) * e - a) / 2) < 1e-7 * np.hypot(abs(a), abs(e)))
    assert np.all(abs(new_e + (np.sqrt(3) * a + e) / 2) < 1e-7 * np.hypot(abs(a), abs(e)))


@pytest.mark.parametrize(
    ("ours", "exact", "points"),
    [
        (elementary.log, np.log, np.geomspace(1e-300, 1e300, 2000)),
        (elementary.log, np.log, np.linspace(0.5, 2, 2000)),
        (elementary.exp, np.exp, np.linspace(-10, 10, 2000)),
        (elementary.atan, np.arctan, np.sinh(np.linspace(-12, 12, 2000))),
    ],
)
def test_elementary_functions(ours, exact, points):
    np.testing.assert_allclose([ours(x) for x in points], exact(points), rtol=2e-15)
