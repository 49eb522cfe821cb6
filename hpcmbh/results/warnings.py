"""A check on a run that failed."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

NOT_CONVERGED = "not-converged"


@dataclass(frozen=True)
class RunWarning:
    """Why some results cannot be trusted. docs/verdict.md lists each ``kind``.

    ``message`` says where, how large, the likely cause and what to do. ``source`` is an index into
    the run's sources, ``time`` is in s, and ``injection`` is a campaign's data set, if they apply.
    """

    kind: str
    message: str
    source: int | None = None
    time: float | None = None
    injection: int | None = None

    def __str__(self) -> str:
        return f"data set {self.injection}: " * (self.injection is not None) + self.message

    @classmethod
    def read(cls, group: Mapping[str, Any]) -> RunWarning:
        """Read one from the store."""
        return cls(**{name: group[name] for name in cls.__dataclass_fields__ if name in group})

    def plain(self) -> dict[str, Any]:
        """Return it as ``summary --json`` has it: ``source`` always, the rest where they apply."""
        given = {name: value for name, value in asdict(self).items() if value is not None}
        return {"kind": self.kind, "source": None} | given


def convergence_figures(posterior: Mapping[str, Any], targets: Mapping[str, Any]) -> str:
    """Put the worst effective sample size and R-hat beside the job's targets."""
    return (
        f"the worst parameter has {posterior['ess']:.0f} effective samples "
        f"(target {targets['effective_samples']}) and an R-hat of {posterior['r_hat']:.3f} "
        f"(target {targets['r_hat']})"
    )


def unconverged(posterior: Mapping[str, Any], targets: Mapping[str, Any]) -> RunWarning:
    """Return the warning for a posterior that stopped short of the job's targets."""
    return RunWarning(
        NOT_CONVERGED,
        f"NOT CONVERGED: {convergence_figures(posterior, targets)}. Do not rely on the posteriors. "
        f"To go on, run the same command with --set sample.max_steps={4 * targets['max_steps']}.",
    )
