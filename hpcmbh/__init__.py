"""Find massive black hole binaries in LISA data, and measure them.

Start from ``hpcmbh.run(job)`` and ``hpcmbh.load(run)``; docs/commands.md lists every call.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hpcmbh.api import check as check
    from hpcmbh.api import likelihood_of as likelihood_of
    from hpcmbh.api import simulate as simulate
    from hpcmbh.campaign.run import run as run
    from hpcmbh.campaign.slurm import submit as submit
    from hpcmbh.campaign.status import status as status
    from hpcmbh.errors import InputError as InputError
    from hpcmbh.results.export import export as export
    from hpcmbh.results.report import report as report
    from hpcmbh.results.run import Run as Run
    from hpcmbh.results.run import load as load
    from hpcmbh.results.summary import summary as summary

__version__ = "0.2.0"

# Each name is imported on first use, so that reading a result does not load the compiler or MPI.
_HOMES = {
    "run": "campaign.run",
    "check": "api",
    "simulate": "api",
    "likelihood_of": "api",
    "submit": "campaign.slurm",
    "status": "campaign.status",
    "load": "results.run",
    "summary": "results.summary",
    "export": "results.export",
    "report": "results.report",
    "Run": "results.run",
    "InputError": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hpcmbh' has no attribute '{name}'")
    return getattr(importlib.import_module(f"hpcmbh.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
