"""The command line with a toy analysis, which is shaped like the real one but needs no compiler.

TOY_PAUSE is the seconds that each task takes. TOY_LOG gets a line for each task that starts.
TOY_FAULT is "what:key": the task with this key does that. TOY_UNCONVERGED fails a check.
TOY_LINGER is the seconds by which MPI's workers outlast their master, as on a busy node.
"""

import atexit
import ctypes
import importlib
import os
import signal
import sys
import threading
import time

import mock_flock  # noqa: F401
import numpy as np

from hpcmbh.data.stream import Stream
from hpcmbh.errors import InputError
from hpcmbh.seeds import generator

JOB = """
data: {duration: 1e6, cadence: 1000}
search: {chains: 6}
sample: {effective_samples: 40, ladders: 2, rungs: 2}
"""


def _spin(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


def _throw(error):
    raise error


FAULTS = {
    "raise": lambda: 1 / 0,
    "refuse": lambda: _throw(InputError("the data contradict the job")),
    "exit": lambda: sys.exit(0),
    "die": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "freeze": lambda: os.kill(os.getpid(), signal.SIGSTOP),
    "deadlock": lambda: threading.Event().wait(),
    "slow": lambda: _spin(2.5),
    "hold-gil": lambda: ctypes.PyDLL(None).usleep(400_000),
    "endless": lambda: _spin(100),
}


def _work(key):
    if "TOY_LOG" in os.environ:
        with open(os.environ["TOY_LOG"], "a") as log:
            log.write(f"{key} {os.getpid()}\n")
    time.sleep(float(os.environ.get("TOY_PAUSE", 0)))
    what, _, where = os.environ.get("TOY_FAULT", "").partition(":")
    if key == where:
        FAULTS[what]()


def simulate(job, index):
    strain = generator(job.seed, f"data-{index}").normal(size=(2, job.data.size))
    stream = Stream(float(index or 0), job.data.cadence, ("I", "II"), strain)
    return stream, [{"kind": "mbhb", "snr": 10.0, "parameters": {"psi": strain[0, 0]}}]


def chain(stream, key, seed):
    _work(key)
    trace = stream.strain[0] + generator(seed, key).normal(size=stream.size)
    return {"trace": trace, "best": trace.max()}


class Rung:
    def __init__(self, stream, state):
        self.rng = np.random.default_rng()
        self.rng.bit_generator.state = state

    def step(self, position):
        return 0.9 * position + self.rng.normal()

    def state(self):
        return self.rng.bit_generator.state


def _round(runner, key, state):
    _work(key)
    positions = list(state["positions"])
    with runner.residents(Rung, [(rng,) for rng in state["rngs"].values()]) as rungs:
        for _ in range(5):
            positions = rungs.call("step", [(x,) for x in positions])[::-1]
        rngs = rungs.call("state", [()] * len(positions))
    return {"positions": np.array(positions), "rngs": dict(zip(state["rngs"], rngs, strict=True))}


def analyse(job, stream, runner, until):
    name = f"set-{stream.start:.0f}"
    runner.share(stream)
    keys = [f"{name}/chain-{i}" for i in range(job.search.chains)]
    chains = runner.map(chain, {key: (key, job.seed) for key in keys}, label="search")
    traces = {key.partition("/")[2]: record for key, record in chains.items()}
    results = {"search": {"best": max(c["best"] for c in chains.values()), "chains": traces}}
    if until is None:
        rungs = map(str, range(job.sample.ladders * job.sample.rungs))
        rngs = {rung: generator(job.seed, rung).bit_generator.state for rung in rungs}
        state, draws = {"positions": stream.strain[1, : len(rngs)], "rngs": rngs}, []
        for number in range(job.sample.effective_samples // 10):
            key = f"{name}/round-{number}"
            state = runner.remember(key, lambda key=key, state=state: _round(runner, key, state))
            draws.append(state["positions"])
        figures = {"converged": "TOY_UNCONVERGED" not in os.environ, "ess": 7.0, "r_hat": 1.5}
        results["posterior"] = {**figures, "draws": np.array(draws)}
    return results


def science():
    from hpcmbh.campaign.injections import Pipeline

    return Pipeline(simulate, analyse, lambda *_: [])


def install():
    """Make `hpcmbh.run` use the toy analysis."""
    from hpcmbh.campaign import run

    def open_pool(workers, original=run.open_pool, **options):
        pool = original(workers, **options)
        if pool.is_master():  # only now, as in a real run: ranks spin until all have joined
            importlib.import_module("hpcmbh.campaign.conduct").science = science
        return pool

    run.open_pool, run.PRELOADED = open_pool, "toy"


def _linger():
    mpi = sys.modules["mpi4py.MPI"]
    rank = mpi.COMM_WORLD.rank
    mpi.Finalize()
    time.sleep(float(os.environ["TOY_LINGER"]) * bool(rank))


def main():
    from hpcmbh import cli

    install()
    if "TOY_LINGER" in os.environ:
        atexit.register(_linger)
    cli._summary = lambda stored, as_json: print(f"summary of {stored.path}")
    sys.exit(cli.main())


if __name__ == "__main__":
    import toy

    toy.main()
