"""A source as a sum of harmonics."""

import dataclasses

import numpy as np
import pytest

import hpcmbh
from hpcmbh.errors import InputError
from hpcmbh.physics import registry
from hpcmbh.physics.harmonics import angular_weight, harmonics_of
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.phenomd import PHENOMD

SOURCE = {"chirp_mass": 2e6, "mass_ratio": 0.3, "coalescence_time": 2e5, "psi": 0.4, "phase": 1.0}
SOURCE |= {"ecliptic_longitude": 1.0, "ecliptic_latitude": 0.3, "luminosity_distance": 1e5}
SOURCE |= {"chi_1": 0.2, "chi_2": 0.0, "inclination": 1.0}
# The kernels of (2, 2) stand in for those of (3, 3): only the weights are under test.
TWO = dataclasses.replace(PHENOMD, name="two", harmonics=((3, 3, PHENOMD),))
C, S = np.cos(0.4), np.sin(0.4)


@pytest.mark.parametrize(
    ("degree", "order", "expected"),
    [
        (2, 2, np.sqrt(5 / 4) * C**4),
        (2, -2, np.sqrt(5 / 4) * S**4),
        (2, 1, np.sqrt(5) * C**3 * S),
        (3, 3, -np.sqrt(21 / 2) * C**5 * S),
        (3, -3, np.sqrt(21 / 2) * C * S**5),
        (3, 2, np.sqrt(7 / 4) * C**4 * (3 * np.cos(0.8) - 2)),
        (4, 4, 3 * np.sqrt(7) * C**6 * S**2),
    ],
)
def test_the_weights_are_the_tabulated_spherical_harmonics(degree, order, expected):
    assert angular_weight(degree, order, 0.8) == pytest.approx(expected / np.sqrt(5 / 4))


def test_the_general_weights_give_the_dominant_harmonic_its_own():
    again = dataclasses.replace(PHENOMD, harmonics=((2, 2, PHENOMD),))
    first, second = harmonics_of(again, SOURCE)
    np.testing.assert_allclose(second.amplitudes, first.amplitudes)
    np.testing.assert_array_equal(first.shape, Source.from_parameters(PHENOMD, SOURCE).shape)


def test_simulations_and_the_exact_likelihood_sum_them_and_a_run_refuses(monkeypatch, tmp_path):
    monkeypatch.setattr(registry, "WAVEFORMS", [*registry.WAVEFORMS, TWO])
    data = {"duration": "4 d", "cadence": 15, "noise": "none", "injections": [SOURCE]}
    job = {"noise": "sangria", "data": data, "sources": {"mbhb": {"waveform": "two"}}}
    both = hpcmbh.likelihood_of(job)
    one = hpcmbh.likelihood_of(job | {"sources": {}})
    snr = both.snr(SOURCE)
    assert both.log_likelihood(SOURCE) == pytest.approx(snr**2 / 2, rel=1e-5)
    # Half a turn leaves an even harmonic as it is, and reverses an odd one.
    turned = SOURCE | {"phase": SOURCE["phase"] + np.pi}
    mean = (both.signal(SOURCE) + both.signal(turned)) / 2
    np.testing.assert_allclose(mean, one.signal(SOURCE), rtol=0, atol=1e-9 * abs(mean).max())
    assert abs(snr / one.snr(SOURCE) - 1) > 0.05
    fisher = both.fisher(SOURCE)
    distance = fisher.names.index("luminosity_distance")
    assert fisher.matrix[distance, distance] == pytest.approx((snr / 1e5) ** 2, rel=1e-4)
    with pytest.raises(InputError, match="a run fits one harmonic"):
        hpcmbh.run(job, tmp_path, workers=1)
