"""Run the pipeline's tasks under keys that name their arguments.

A stored result is then reused only for the very same work, however a run is extended.
"""

from collections.abc import Callable, Sequence
from typing import Any

from hpcmbh.campaign.runner import Runner
from hpcmbh.digest import digest


def run_all(
    runner: Runner, function: Callable[..., Any], label: str, arguments: Sequence[tuple[Any, ...]]
) -> list[Any]:
    """Return ``function(observation, *each)`` for each tuple of arguments."""
    keys = [f"{function.__name__}/{digest(each)}" for each in arguments]
    results = runner.map(function, dict(zip(keys, arguments, strict=True)), label=label)
    return [results[key] for key in keys]


def run_one(runner: Runner, function: Callable[..., Any], label: str, *arguments: Any) -> Any:
    """Return ``function(observation, *arguments)``, computed on a worker."""
    return run_all(runner, function, label, [arguments])[0]
