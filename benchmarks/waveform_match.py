"""Compare the LISA waveforms with the signals that peers_waveforms.py saved, and time them.

    python benchmarks/waveform_match.py signals.npz

The mismatch has nothing maximised. The residual, |ours - theirs| / |theirs|, also sees the scale.
"""

import argparse
import dataclasses
import json
import time

import numpy as np

from hpcmbh.compiled import jit, pointer
from hpcmbh.physics import waveform as kernels
from hpcmbh.physics.noise import noise_psd, tdi_transfer
from hpcmbh.physics.parameters import Source
from hpcmbh.physics.phenomd import PHENOMD
from hpcmbh.physics.phenomhm import PHENOMHM
from hpcmbh.physics.tdi_white_dwarf import DRIFTING


def signal(waveform, shape, settings, angles, points):
    inclination, psi, phase = angles
    named = {"inclination": inclination, "psi": psi, "phase": phase, waveform.scale_name: 1.0}
    source = dataclasses.replace(Source.from_parameters(waveform, named), shape=shape)
    total = source.analytic(settings, points, 2)
    return total if waveform.axis == "frequency" else total.real


def compare(waveform, shape, settings, angles, points, theirs):
    ours, weight = signal(waveform, shape, settings, angles, points), 1.0
    if waveform.axis == "frequency":
        # The nulls move with the arm length, as the signal's do.
        nulls = tdi_transfer(points * settings[kernels.ARM_LENGTH] / 2.5e9, settings[1])
        psd = noise_psd("scird-v1", points) / tdi_transfer(points, 1) * nulls
        weight = np.sqrt(np.gradient(points) / psd)
    ours, theirs, norm = ours * weight, theirs * weight, np.linalg.norm
    mismatch = norm(ours / norm(ours) - theirs / norm(theirs)) ** 2 / 2
    return mismatch, norm(ours - theirs) / norm(theirs)


@jit
def repeat(addresses, shape, settings, coefficients, work, counts, size):
    c = pointer(coefficients, 0)
    for _ in range(counts[0]):
        kernels.call_prepare(addresses[0], pointer(shape, 0), pointer(settings, 0), c)
    for _ in range(counts[1]):
        kernels.call_follow(addresses[1], c, work[0])
    for _ in range(counts[2]):
        kernels.call_evaluate(addresses[2], c, pointer(work, 0), size)


def microseconds(waveform, shape, settings, points, calls=20_000):
    coefficients, work = np.zeros(kernels.COEFFICIENT_COUNT), np.zeros(kernels.WORK_SIZE)
    work[: kernels.CHUNK] = np.linspace(points[0], points[-1], kernels.CHUNK)
    arguments = waveform.addresses, shape, settings, coefficients, work

    def cost(counts, size):
        start = time.process_time()
        repeat(*arguments, counts, size)
        return round(1e6 * (time.process_time() - start) / calls, 3)

    cost((1, 1, 1), 1)
    costs = {"prepare": cost((calls, 0, 0), 0), "follow": cost((0, calls, 0), 0)}
    return costs | {f"evaluate_{size}": cost((0, 0, calls), size) for size in (41, 64, 128)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("signals")
    saved, report = np.load(parser.parse_args().signals), {}
    for waveform in PHENOMD, PHENOMHM, DRIFTING:
        keys = "shape", "settings", "angles", "points", "signal"
        draws = list(zip(*(saved[f"{waveform.name}_{key}"] for key in keys), strict=True))
        mismatch, residual = np.transpose([compare(waveform, *draw) for draw in draws])
        shape, settings, _, points, _ = draws[0]
        report[waveform.name] = {
            "draws": len(draws),
            "median_mismatch": np.median(mismatch),
            "worst_mismatch": mismatch.max(),
            "worst_residual": residual.max(),
            "microseconds": microseconds(waveform, shape, settings, points),
        }
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
