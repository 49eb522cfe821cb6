"""Time BBHx's heterodyned likelihood and GBGPU's on one thread, and print JSON as the last line.

Run it with the interpreter that install_peers.sh sets up:

    OMP_NUM_THREADS=1 PEERS/bin/python benchmarks/peers_likelihood.py [--sample STEPS] [--harmonics]
"""

import argparse
import json
import time

import numpy as np
import peers_source
from bbhx.likelihood import HeterodynedLikelihood
from bbhx.utils.transform import tLfromSSBframe
from bbhx.waveformbuild import BBHWaveformFD
from gbgpu.gbgpu import GBGPU
from lisatools.detector import scirdv1
from lisatools.sensitivity import AET1SensitivityMatrix, get_sensitivity

BATCH = 256
MODES = [(2, 2), (2, 1), (3, 3), (3, 2), (4, 4), (4, 3)]
MEGAPARSEC = 3.085677581491367e22


def microseconds(call, batch, seconds=1.0):
    call()
    start, calls = time.process_time(), 0
    while time.process_time() - start < seconds:
        call()
        calls += 1
    return 1e6 * (time.process_time() - start) / (calls * batch)


def bbhx_arguments(p):
    # BBHx 1.2.3's signal arrives a second Doppler delay late. Unless that is taken off, the sky
    # modes do not share an arrival time, and every jump between them fails.
    merger = p["coalescence_time"]
    delay = tLfromSSBframe(merger, p["ecliptic_longitude"], p["ecliptic_latitude"]) - merger
    return np.array([
        p["mass_1"], p["mass_2"], p["chi_1"], p["chi_2"], p["luminosity_distance"] * MEGAPARSEC,
        p["phase"], 0 * p["phase"], p["inclination"], p["ecliptic_longitude"],
        p["ecliptic_latitude"], p["psi"], merger - delay,
    ])  # fmt: skip


def bbhx_likelihood(nodes, harmonics):
    """Return the log-likelihood of noise-free data, and their SNR."""
    generator = BBHWaveformFD(amp_phase_kwargs={"run_phenomd": not harmonics}, force_backend="cpu")
    f = np.arange(*peers_source.BAND, 1 / peers_source.YEAR)
    truth = bbhx_arguments(peers_source.SOURCE)
    modes = MODES if harmonics else MODES[:1]
    data = generator(*truth, freqs=f, modes=modes, length=8096, fill=True, squeeze=True)[0]
    noise = AET1SensitivityMatrix(f, model=scirdv1)
    likelihood = HeterodynedLikelihood(
        generator, f, data, truth, nodes, sens_mat=noise, force_backend="cpu"
    )
    return lambda p: likelihood.get_ll(bbhx_arguments(p)), np.sqrt(likelihood.reference_d_d)


def time_bbhx(nodes, harmonics):
    log_likelihood, snr = bbhx_likelihood(nodes, harmonics)
    batch, one = (peers_source.parameters(peers_source.near_truth(n)) for n in (BATCH, 1))
    return {
        "snr": snr,
        "batched_microseconds": microseconds(lambda: log_likelihood(batch), BATCH),
        "single_microseconds": microseconds(lambda: log_likelihood(one), 1),
    }


def time_gbgpu():
    generator, options = GBGPU(force_backend="cpu"), {"N": 128, "T": peers_source.YEAR, "dt": 10.0}
    truth = np.array([1e-22, 3e-3, 1e-16, 0, 0.7, np.pi / 3, 1.2, 1.0, 0.6])
    data = list(generator.inject_signal(*truth, **options))
    f = np.maximum(np.arange(len(data[0])), 1) / peers_source.YEAR
    psd = [get_sensitivity(f, sens_fn="A1TDISens", model=scirdv1)] * 2
    generator.d_d = 4 / peers_source.YEAR * np.sum(np.abs(data) ** 2 / psd)
    batch = truth[:, None] * (1 + 1e-8 * np.random.default_rng(0).normal(size=(9, BATCH)))
    cost = microseconds(lambda: generator.get_ll(batch, data, psd, **options), BATCH)
    return {"points": options["N"], "batched_microseconds": cost}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[64, 128, 256])
    parser.add_argument("--sample", type=int, metavar="STEPS", help="run Eryn too; 3000 will do")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--harmonics", action="store_true", help="IMRPhenomHM, with all six")
    args = parser.parse_args()
    report = {
        "bbhx": {nodes: time_bbhx(nodes, args.harmonics) for nodes in args.nodes},
        "gbgpu": time_gbgpu(),
    }
    if args.sample:
        likelihood = bbhx_likelihood(128, args.harmonics)[0]
        report["bbhx_eryn"] = peers_source.sample(
            likelihood, args.sample, args.seed, args.harmonics
        )[1]
    print(json.dumps(report))


if __name__ == "__main__":
    main()
