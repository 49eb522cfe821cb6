"""A worker's side of schwimmbad's ``map``: a caller's own function, with its own exceptions."""

import pickle
import traceback
from typing import Any

import cloudpickle

from hpcmbh.campaign.worker import Desk
from hpcmbh.errors import RunError


def set_function(desk: Desk, pickled: bytes) -> None:
    """Keep the function for later tasks, since it may hold a likelihood with all its data."""
    desk.mapped = pickled


def apply(desk: Desk, pickled: bytes) -> tuple[bytes, str]:
    """Return the function's result, or its exception with a traceback, for `unpack`."""
    try:
        if isinstance(desk.mapped, bytes):
            desk.mapped = pickle.loads(desk.mapped)
        return cloudpickle.dumps(desk.mapped(pickle.loads(pickled))), ""
    except Exception as error:
        trace = traceback.format_exc().rstrip()
        try:
            pickle.loads(packed := cloudpickle.dumps(error))
        except Exception:
            packed = pickle.dumps(RunError(repr(error)))
        return packed, trace


def unpack(answer: tuple[bytes, str], where: str) -> Any:
    """Return the result that a worker sent, or raise its exception."""
    value, trace = pickle.loads(answer[0]), answer[1]
    if trace:
        value.add_note(f"On {where}:\n{trace}")
        raise value
    return value
