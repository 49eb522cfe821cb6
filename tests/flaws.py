"""The flaws that real TDI data have. Each takes the times, X, Y and Z, and when it happens.

They serve the tests of the verdict, and benchmarks/flawed_data.py.
"""

import dataclasses

import numpy as np

from hpcmbh.data.simulate import gaussian_noise
from hpcmbh.data.stream import Stream
from hpcmbh.job.resolve import resolve
from hpcmbh.physics.constants import SPEED_OF_LIGHT
from hpcmbh.physics.noise import LISA_ARM_LENGTH, noise_psd

HOUR = 3600.0
XYZ_TO_AET = np.array([[-1, 0, 1], [1, -2, 1], [1, 1, 1]]) / np.sqrt([[2], [6], [3]])


def noisy_stream(seed, confusion=False):
    """Return six days of Sangria's noise in A and E, and a T that is far quieter below 10 mHz."""
    rng, size = np.random.default_rng(seed), 6 * 17280

    def curve(f):
        return noise_psd("sangria", f, confusion=confusion)

    strain = gaussian_noise(curve, 5.0, (2, size), rng)
    null = gaussian_noise(lambda f: noise_psd("sangria", f) * (f / 0.05) ** 2, 5.0, (1, size), rng)
    return Stream(0.0, 5.0, ("A", "E"), strain, null=null[0])


def blind_job(*overrides, noise=None):
    """Return the shipped job for such a stream, with its noise estimated unless that is stated."""
    data, plain = "data={duration: 6 d, cadence: 5}", "sources.mbhb.waveform=phenomd"
    job = resolve("ldc", overrides=[data, f"noise={noise or 'sangria'}", plain, *overrides])[0]
    job.noise.curve = job.noise.curve if noise else "estimate"
    return job


def scaled(t, xyz, snr):
    """Scale a transient to an SNR in A and E, under Sangria's instrument noise."""
    f = np.fft.rfftfreq(len(t), t[1] - t[0])
    band = (f > 3e-5) & (f < 0.025)
    spectra = (t[1] - t[0]) * np.fft.rfft(XYZ_TO_AET[:2] @ xyz)[:, band]
    return xyz * snr / np.sqrt(4 * f[1] * np.sum(abs(spectra) ** 2 / noise_psd("sangria", f[band])))


def kicked(t, at, snr, rise=10.0):
    """Return a test mass's acceleration (t / rise^2) exp(-t / rise) in first-generation TDI."""
    s = 2j * np.pi * np.fft.rfftfreq(len(t), t[1] - t[0])[1:]
    delay = np.exp(-s * LISA_ARM_LENGTH / SPEED_OF_LIGHT)
    velocity = np.exp(-s * (at - t[0])) / (s * (1 + s * rise) ** 2)
    spectra = np.array([delay**4 - 1, 2 * delay * (1 - delay**2), 0 * s]) * velocity
    return scaled(t, np.fft.irfft(np.pad(spectra, ((0, 0), (1, 0))), len(t)), snr)


def kicked_stream(stream, at, snr):
    aet = XYZ_TO_AET @ kicked(stream.times, at, snr)
    return dataclasses.replace(stream, strain=stream.strain + aet[:2], null=stream.null + aet[2])


def in_x(t, series, snr):
    return scaled(t, np.outer([1, 0, 0], series), snr)


def during(t, at, length):
    return (t >= at) & (t < at + length)


def interpolated(t, xyz, at, length):
    kept = ~during(t, at, length)
    return np.array([np.interp(t, t[kept], row[kept]) for row in xyz])


def ring(t, xyz, at):
    wave = np.exp(-(((t - at) / 900) ** 2)) * np.sin(2 * np.pi * 2e-3 * t)
    return xyz + scaled(t, np.outer([1, -1, 0], wave), 40)


def storm(t, xyz, at):
    times = t[0] + (at + np.arange(12) * 0.618 * np.ptp(t)) % np.ptp(t)
    return xyz + sum(kicked(t, own, 15 + 5 * i, 3 * 1.5**i) for i, own in enumerate(times))


def redder(t, xyz, at):
    """Triple the noise below 1 mHz from some time on, as a noisier test mass would."""
    f = np.fft.rfftfreq(2 * len(t), t[1] - t[0])
    low = np.fft.irfft(np.fft.rfft(xyz, 2 * len(t)) / (1 + (f / 1e-3) ** 8))[:, : len(t)]
    return xyz + 2 * low * np.clip((t - at) / HOUR, 0, 1)


# Each flaw, and the kind of warning that names it.
FLAWS = {
    "kick": (lambda t, xyz, at: xyz + kicked(t, at, 15), "burst"),
    "decay": (
        lambda t, xyz, at: xyz + in_x(t, np.exp(-abs(t - at) / 300) * (t >= at), 30),
        "burst",
    ),
    "spike": (lambda t, xyz, at: xyz + in_x(t, during(t, at, t[1] - t[0]), 30), "burst"),
    "zeros": (lambda t, xyz, at: xyz * ~during(t, at, 15 * (t[1] - t[0])), "filled-gap"),
    "interpolated": (lambda t, xyz, at: interpolated(t, xyz, at, 55), "filled-gap"),
    "louder": (lambda t, xyz, at: xyz * (1 + (t > at)), "noise-level"),
    "loud kick": (lambda t, xyz, at: xyz + kicked(t, at, 3000), "burst"),
    "slow kick": (lambda t, xyz, at: xyz + kicked(t, at, 25, rise=800), "burst"),
    "step": (lambda t, xyz, at: xyz + in_x(t, np.exp(-abs(t - at) / 3e4) * (t >= at), 50), "burst"),
    "ring": (ring, "burst"),
    "storm": (storm, "burst"),
    "held": (
        lambda t, xyz, at: np.where(during(t, at, 600), xyz[:, [np.searchsorted(t, at)]], xyz),
        "filled-gap",
    ),
    "long line": (lambda t, xyz, at: interpolated(t, xyz, at, 7 * HOUR), "filled-gap"),
    "noisy hour": (lambda t, xyz, at: xyz * (1 + 2 * during(t, at, HOUR)), "noise-level"),
    "quieter": (lambda t, xyz, at: xyz * (1 - 0.3 * (t > at)), "noise-level"),
    "drift": (lambda t, xyz, at: xyz * (1 + 0.6 * (t - t[0]) / np.ptp(t)), "noise-level"),
    "redder": (redder, "noise-level"),
    "gain": (lambda t, xyz, at: xyz * np.array([[1], [2], [1]]), "noise-level"),
}


def spoilt(stream, flaw, at=3e5):
    """Return a stream of A, E and T with one of the flaws."""
    xyz = XYZ_TO_AET.T @ np.vstack([stream.strain, stream.null])
    aet = XYZ_TO_AET @ FLAWS[flaw][0](stream.times, xyz, at)
    return dataclasses.replace(stream, strain=aet[:2], null=aet[2])
