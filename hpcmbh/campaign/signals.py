"""Stopping early: SIGUSR1, SIGTERM and Ctrl-C raise `Interrupted`, wherever that is safe."""

import _thread
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from hpcmbh.errors import Interrupted

STOPPING = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)
_RETRY = 0.01


@dataclass
class _State:
    received: str | None = None
    immediate: bool = False
    stopping: bool = False


_state = _State()


def check() -> None:
    """Raise `Interrupted` if a signal has come."""
    if _state.received is not None:
        _state.stopping = True
        raise Interrupted(f"stopped by {_state.received}; run the same command again to resume")


def _receive(number: int, _frame: object) -> None:
    _state.received = _state.received or signal.Signals(number).name
    # SLURM sends two signals at once, and the second must not cut short the first one's clean-up.
    if _state.immediate and not _state.stopping:
        check()


@contextmanager
def handled() -> Iterator[None]:
    """Note the stopping signals, and put the previous handlers back afterwards."""
    main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, _receive) for number in STOPPING if main}
    previous_hook = sys.unraisablehook

    def try_again(dropped: Any) -> None:
        """Python drops what is raised during a destructor, and h5py runs many of those."""
        if isinstance(dropped.exc_value, Interrupted):
            _state.stopping = False
            threading.Timer(_RETRY, _thread.interrupt_main, [signal.SIGUSR1]).start()
        else:
            previous_hook(dropped)

    sys.unraisablehook = try_again
    try:
        yield
    finally:
        sys.unraisablehook = previous_hook
        for number, handler in previous.items():
            signal.signal(number, handler)
        _state.received, _state.stopping = None, False


@contextmanager
def _acting(immediately: bool) -> Iterator[None]:
    previous, _state.immediate = _state.immediate, immediately
    try:
        yield
    finally:
        _state.immediate = previous


@contextmanager
def interruptible() -> Iterator[None]:
    """Let a signal end this computation at any point."""
    try:
        with _acting(immediately=True):
            check()
            yield
    except Exception:
        check()  # Numba and ctypes turn what a handler raises into errors of their own
        raise


@contextmanager
def deferred() -> Iterator[None]:
    """Make a signal wait for the next `check`, so that no message or file is left half done."""
    with _acting(immediately=False):
        yield
