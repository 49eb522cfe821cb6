"""Sample the benchmark source with lisabeta's likelihood. Save the draws, and figures as JSON.

Run it with the interpreter that install_peers.sh sets up:

    OMP_NUM_THREADS=1 PEERS/bin/python benchmarks/peers_posterior.py lisabeta.csv --steps 5000

The columns have hpcmbh's names and units. Without harmonics the phase is given modulo pi, which
leaves the signal as it is. The data have no noise and hpcmbh's band; the curve is SciRDv1 without
confusion noise.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import peers_source
from lisabeta.lisa.lisa import LikelihoodLISASMBH_LinearResiduals
from lisabeta.lisa.pyLISAnoise import LISAnoiseSciRDv1

# In the order of peers_source.SOURCE.
NAMES = "m1", "m2", "chi1", "chi2", "dist", "phi", "inc", "lambda", "beta", "psi", "Deltat"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out")
    parser.add_argument("--steps", type=int, default=5000, help="after as many of burn-in")
    parser.add_argument("--nodes", type=int, default=256)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--harmonics", action="store_true", help="IMRPhenomHM, with all six")
    args = parser.parse_args()
    likelihood = LikelihoodLISASMBH_LinearResiduals(
        dict(zip(NAMES, peers_source.SOURCE.values(), strict=True)),
        ngrid=args.nodes,
        minf=3e-5,
        maxf=2.5e-2,
        timetomerger_max=0.8,
        approximant="IMRPhenomHM" if args.harmonics else "IMRPhenomD",
        LISAnoise=dict(LISAnoiseSciRDv1, WDbackground=False),
    )

    def log_likelihood(p):
        rows = np.transpose(list(p.values()))
        return np.array([likelihood.lnL(dict(zip(NAMES, row, strict=True))) for row in rows])

    chain, report = peers_source.sample(log_likelihood, args.steps, args.seed, args.harmonics)
    draws = peers_source.parameters(chain[:: max(args.steps // 500, 1)].reshape(-1, 11))
    table = np.transpose(list(draws.values()))
    np.savetxt(args.out, table, fmt="%.12g", delimiter=",", header=",".join(draws), comments="")
    Path(args.out).with_suffix(".json").write_text(
        json.dumps(report | {"harmonics": args.harmonics})
    )


if __name__ == "__main__":
    main()
