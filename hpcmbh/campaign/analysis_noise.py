"""Refuse data whose noise is far stronger than the curve that the job states."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hpcmbh.campaign.analysis_tasks import run_one
from hpcmbh.campaign.runner import Runner
from hpcmbh.errors import InputError
from hpcmbh.inference.description import describe_residual
from hpcmbh.inference.judging import noise_over_curve
from hpcmbh.inference.observation import Observation
from hpcmbh.physics.parameters import Source

# Noise this much stronger than its curve would pass for sources, and shrink every error bar.
_TOO_LOUD, _MANY_SOURCES = 1.5, 50


def check_noise(
    observation: Observation, runner: Runner, sources: Sequence[Source], unfound: float = 0.0
) -> dict[str, Any]:
    """Return `describe_residual`, or raise `InputError` if the noise contradicts the job's curve.

    Sources that are not yet subtracted, the loudest with a ln L of ``unfound``, may explain it.
    """
    residual = dict(run_one(runner, describe_residual, "residual", sources))
    sums = residual["residual"]
    excess = sums["residual_chi_squared"] - sums["residual_expected"]
    stated = not (observation.estimates_noise or observation.samples_level)
    if not stated or excess <= 4 * unfound * _MANY_SOURCES + sums["residual_sigma"]:
        return residual
    measured = run_one(runner, noise_over_curve, "residual", sources)
    if len(levels := measured["levels"]) and np.median(levels) > _TOO_LOUD:
        worst = int(np.argmax(levels))
        raise InputError(
            f"the data contradict the noise curve '{observation.job.noise.curve}': with the "
            f"sources found subtracted, their power is typically {np.median(levels):.2g} times the "
            f"curve, and {levels[worst]:.2g} times near {1e3 * measured['frequencies'][worst]:.2g} "
            "mHz. Name the right curve, give a PSD file, or use 'noise: estimate'"
        )
    return residual
