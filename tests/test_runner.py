import os
import signal
import sys
import time

import numpy as np
import pytest
import toy
from launching import alive, finish, flattened
from threadpoolctl import threadpool_info

from hpcmbh.campaign import signals
from hpcmbh.campaign.launcher import one_thread
from hpcmbh.campaign.local import LocalPool
from hpcmbh.campaign.pool import InProcessPool
from hpcmbh.campaign.runner import Runner
from hpcmbh.errors import Interrupted, RunError
from hpcmbh.store.tasks import TaskStore


@pytest.fixture(scope="module", params=[1, 2], ids=["in-process", "local"])
def pool(request):
    with one_thread(), InProcessPool() if request.param == 1 else LocalPool(2) as pool:
        yield pool


def test_tasks_come_back_in_order_and_are_remembered(pool, tmp_path):
    def scaled(context, x):
        return {"y": np.float64(context * x), "x": np.arange(x), "when": time.time_ns()}

    runner = Runner(pool, TaskStore(tmp_path, owner=True))
    runner.share(0.1)
    tasks = {f"task/{x}": (x,) for x in (3, 1, 2)}
    fresh = runner.map(scaled, tasks, label="")
    step = runner.remember("step", lambda: {"z": np.int32(7)})
    assert [record["y"] for record in fresh.values()] == [0.1 * 3, 0.1, 0.2]

    again = Runner(pool, TaskStore(tmp_path, owner=True))
    assert flattened(again.map(scaled, tasks, label="")) == flattened(fresh)
    assert flattened(again.remember("step", lambda: 1 / 0)) == flattened(step)


def test_residents_stay_on_their_worker_and_share_nothing(pool):
    class Counter:
        def __init__(self, context, total):
            self.total = total

        def add(self, amount):
            self.total += amount
            return self.total, os.getpid()

    start = np.zeros(1)
    with Runner(pool).residents(Counter, [(start + i,) for i in range(4)] + [(start,)]) as counters:
        first, second = (counters.call("add", [(i,) for i in range(5)]) for _ in range(2))
    assert [total[0] for total, _ in first] == [0, 2, 4, 6, 4]
    assert [total[0] for total, _ in second] == [0, 3, 6, 9, 8]
    assert start[0] == 0
    homes = [pid for _, pid in first]
    assert homes == [pid for _, pid in second] == [homes[i % pool.size] for i in range(5)]
    assert len(set(homes)) == pool.size


def test_tasks_have_one_blas_thread(pool):
    def threads(context):
        import scipy.linalg  # noqa: F401

        return {"most": max(library["num_threads"] for library in threadpool_info())}

    assert Runner(pool).map(threads, {"threads": ()}, label="")["threads"]["most"] == 1


def test_a_long_task_does_not_hold_up_the_short_ones(tmp_path):
    def task(context, name, awaited):
        (tmp_path / name).touch()
        while not (tmp_path / awaited).exists():
            time.sleep(0.01)
        return {"pid": os.getpid()}

    tasks = {"long": ("long", "5")} | {str(i): (str(i), "long") for i in range(6)}
    with LocalPool(2) as pool:
        pids = [record["pid"] for record in Runner(pool).map(task, tasks, label="").values()]
    assert pids[0] not in pids[1:]


def faulty(context, fault):
    if fault:
        toy.FAULTS[fault]()
    return {"pid": os.getpid()}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", r"(?s)task bad failed on rank \d.*ZeroDivisionError"),
        ("exit", r"(?s)task bad failed on rank \d.*SystemExit"),
        ("die", r"rank \d .* died \(Killed.*\) in task bad"),
        ("freeze", r"rank \d .* stalled .* in task bad"),
    ],
)
def test_a_fault_names_its_task_and_rank_and_keeps_finished_work(
    fault, message, tmp_path, monkeypatch
):
    store = TaskStore(tmp_path, owner=True)
    with LocalPool(2) as pool:
        runner = Runner(pool, store)
        good = runner.map(faulty, {"a": ("",), "b": ("",)}, label="")
        monkeypatch.setattr(pool, "_limit", 1 if fault == "freeze" else 60)
        with pytest.raises(RunError, match=message):
            runner.map(
                faulty, {"bad": (fault,), "endless": ("endless" * (fault != "freeze"),)}, label=""
            )
        assert not pool.running
    assert {"a", "b"} <= set(TaskStore(tmp_path)) <= {"a", "b", "endless"}
    assert not any(alive(record["pid"]) for record in good.values())


def test_a_slow_task_is_no_stall_but_a_deadlock_is(monkeypatch):
    monkeypatch.setenv("HPCMBH_STALL_SECONDS", "1")
    with LocalPool(2) as pool:
        runner = Runner(pool)
        monkeypatch.setattr(pool, "_limit", 60)
        runner.map(faulty, {"a": ("",), "b": ("",)}, label="")  # however slowly they start
        monkeypatch.setattr(pool, "_limit", 2)
        assert runner.map(faulty, {"slow": ("slow",), "gil": ("hold-gil",)}, label="")

        def impatient(context):
            sys.modules["hpcmbh.campaign.worker"].BLOCKED_FACTOR = 1
            toy.FAULTS["deadlock"]()

        with pytest.raises(RunError, match="stalled .* in task stuck"):
            runner.map(impatient, {"stuck": ()}, label="")


def test_a_second_signal_lets_the_first_one_s_clean_up_finish():
    cleaned = []
    with signals.handled(), pytest.raises(Interrupted, match="SIGTERM"), signals.interruptible():
        try:
            with signals.deferred(), signals.interruptible():
                signal.raise_signal(signal.SIGTERM)
        finally:
            signal.raise_signal(signal.SIGUSR1)
            cleaned.append(True)
    assert cleaned


def test_a_signal_during_a_destructor_is_not_lost():
    class Doomed:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    spun = False
    with signals.handled(), pytest.raises(Interrupted, match="SIGTERM"), signals.interruptible():
        Doomed()
        toy.FAULTS["endless"]()
        spun = True
    assert not spun


def test_a_script_needs_no_main_guard_and_no_mpi(tmp_path):
    (tmp_path / "mpi4py.py").write_text("raise ImportError")
    (tmp_path / "script.py").write_text(
        "from hpcmbh.campaign.run import open_pool\n"
        "from hpcmbh.campaign.runner import Runner\n"
        "def double(context, x): return {'y': 2 * x}\n"
        "with open_pool(2) as pool: print(Runner(pool).map(double, {'a': (4,)}, label=''))\n"
    )
    outcome = finish([sys.executable, tmp_path / "script.py"])
    assert (outcome.stdout, outcome.stderr) == ("{'a': {'y': 8}}\n", "")
