"""The run folder's lock on file systems whose flock is missing, or is local to a node."""

import fcntl
import os
import shutil
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from launching import TESTS, started
from mock_flock import flock_that_is

from hpcmbh.store import lock
from hpcmbh.store.lock import FolderInUse, in_use, locked

OWNER = """
import pathlib, socket, sys, threading
sys.path.insert(0, sys.argv[1])
import mock_flock
from hpcmbh.store import lock
lock._BEAT = 0.02
if sys.argv[3]:
    socket.gethostname = lambda: sys.argv[3]
with lock.locked(pathlib.Path(sys.argv[2])):
    print(flush=True)
    threading.Event().wait()
"""


@pytest.fixture(autouse=True)
def no_flock(monkeypatch):
    monkeypatch.setattr(fcntl, "flock", flock_that_is("local"))
    monkeypatch.setattr(lock, "_PATIENCE", 0)
    monkeypatch.setattr(lock, "_BEAT", 0.02)


@contextmanager
def owner_of(folder, host="", flock="local"):
    with started([sys.executable, "-c", OWNER, TESTS, folder, host], MOCK_FLOCK=flock) as owner:
        assert owner.stdout.readline(), owner.stderr.read()
        yield owner


def claims(folder):
    return list(folder.glob("lock.*"))


@pytest.mark.parametrize("flock", ["524", "37", "38", "local"])
def test_a_live_owner_keeps_others_out_and_a_killed_one_does_not(flock, tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", flock_that_is(flock))
    with owner_of(tmp_path, flock=flock) as owner:
        assert in_use(tmp_path)
        for shared in (False, True):
            refused = pytest.raises(FolderInUse, match=f"process {owner.pid} on")
            with refused, locked(tmp_path, shared=shared):
                pass
        owner.kill()
        os.waitid(os.P_PID, owner.pid, os.WEXITED | os.WNOWAIT)  # a zombie is dead too
        assert not in_use(tmp_path)
    with locked(tmp_path):
        assert in_use(tmp_path)
    assert os.listdir(tmp_path) == ["lock"]


def test_an_owner_on_another_node_lives_until_its_claim_is_old(tmp_path, monkeypatch):
    with owner_of(tmp_path, "n2.cluster") as owner:
        assert in_use(tmp_path)
        with pytest.raises(FolderInUse, match="on n2.cluster"), locked(tmp_path):
            pass
        owner.kill()
        owner.wait()
    (claim,) = claims(tmp_path)
    assert in_use(tmp_path)
    os.utime(claim, (0, time.time() - 61))
    assert not in_use(tmp_path)
    with locked(tmp_path):
        assert not claim.exists()


def test_a_dead_node_s_fast_clock_does_not_keep_its_claim_alive(tmp_path, monkeypatch):
    with owner_of(tmp_path, "n2"):
        (claim,) = claims(tmp_path)
    os.utime(claim, (0, time.time() + 1e6))
    monkeypatch.setattr(lock, "_LEASE", 0.2)
    with locked(tmp_path):
        assert not claim.exists()


def test_a_suspended_owner_that_was_taken_for_dead_ends_when_it_wakes(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "_LEASE", 0.2)
    with owner_of(tmp_path, "n2") as owner:
        owner.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, owner.pid, os.WSTOPPED)
        with locked(tmp_path):
            owner.send_signal(signal.SIGCONT)
            assert "taken over" in owner.communicate()[1] and owner.returncode == 1


def test_a_copy_of_a_live_folder_can_be_used(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "_LEASE", 0)
    with owner_of(tmp_path / "run"):
        copy = shutil.copytree(tmp_path / "run", tmp_path / "copy")
        assert in_use(tmp_path / "run") and not in_use(copy)
        with locked(copy):
            assert len(claims(copy)) == 1


def test_the_parts_of_an_array_share_the_folder_and_keep_a_whole_run_out(tmp_path):
    with locked(tmp_path, shared=True), locked(tmp_path, shared=True):
        assert not in_use(tmp_path)
        with pytest.raises(FolderInUse), locked(tmp_path):
            pass


def test_of_many_that_come_at_once_only_one_is_inside(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "_PATIENCE", 600)
    start, inside = threading.Barrier(8), []

    def enter(number):
        start.wait()
        with locked(tmp_path):
            inside.append(number)
            time.sleep(0.005)
            return [inside.pop(), *inside]

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(enter, range(8))) == [[number] for number in range(8)]
