import numpy as np
import pytest

from hpcmbh.errors import InputError
from hpcmbh.physics.constants import SIDEREAL_YEAR
from hpcmbh.physics.noise import noise_psd

# From an independent implementation of Cornish & Porter's Eqs. 29 and 30.
FREQUENCIES = np.array(
    [1e-05, 3e-05, 9.9e-05, 0.000101, 0.0003, 0.0009, 0.0015, 0.003, 0.005, 0.02]
)
INSTRUMENT = np.array(
    [
        2.309845e-32,
        2.851648e-34,
        2.404471e-36,
        2.219596e-36,
        2.850653e-38,
        3.544959e-40,
        4.906754e-41,
        6.715325e-42,
        4.32332e-42,
        4.000903e-42,
    ]
)
CONFUSION = np.array(
    [
        0.0,
        0.0,
        0.0,
        3.715873e-36,
        3.038233e-37,
        2.427964e-38,
        3.200357e-39,
        2.519608e-41,
        2.190786e-44,
        0.0,
    ]
)

# From the ldc package: curve, years of galaxy subtraction (0 for no confusion), generation, PSD.
LDC = [
    ("sangria", 0, 1, [7.651871e-41, 5.259564e-43, 6.080696e-43, 1.714292e-40]),
    ("scird-v1", 0, 2, [4.728914e-45, 3.870783e-44, 4.986007e-43, 1.809199e-39]),
    ("sangria", 1, 1, [7.653549e-41, 4.694577e-42, 5.559585e-42, 1.714292e-40]),
    ("scird-v1", 4, 2, [4.729577e-45, 1.854038e-43, 5.651981e-43, 1.809199e-39]),
]


def test_the_papers_curves():
    np.testing.assert_allclose(
        noise_psd("lisa-2007", FREQUENCIES), INSTRUMENT + CONFUSION, rtol=1e-6
    )
    np.testing.assert_allclose(noise_psd("mldc", FREQUENCIES), 4 * INSTRUMENT, rtol=1e-6)


@pytest.mark.parametrize(("curve", "years", "generation", "expected"), LDC)
def test_the_tdi_curves_match_the_ldc(curve, years, generation, expected):
    options = {"confusion": True, "duration": years * SIDEREAL_YEAR} if years else {}
    psd = noise_psd(curve, np.array([3e-5, 1e-3, 3e-3, 2e-2]), tdi_generation=generation, **options)
    np.testing.assert_allclose(psd, expected, rtol=2e-4)


@pytest.mark.parametrize("curve", ["lisa-2007", "sangria"])
def test_zero_frequency_has_no_weight(curve):
    assert noise_psd(curve, np.zeros(1))[0] == np.inf


def test_an_unknown_curve_is_refused():
    with pytest.raises(InputError, match="scird-v1"):
        noise_psd("scird", FREQUENCIES)
